#!/bin/sh
# sandbox.sh FOLDER COMMAND... runs the command as the user of an Arm device whose own files are in FOLDER.
# Start it with `unshare --map-root-user --mount`: nothing that it mounts or registers is seen outside.
set -eu
device=$1 root=$1/root
shift

mount -t binfmt_misc none "$device/binfmt"
register() { # qemu's name, ELF class and machine
    mask='\xff\xff\xff\xff\xff\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\xff\xff'
    printf '%s' ":$1:M::\x7fELF$2\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00$3\x00:$mask:$(command -v "qemu-$1"):" \
        >"$device/binfmt/register"
}
register aarch64 '\x02' '\xb7'
register arm '\x01' '\x28'

mount --bind "$device/cpuinfo" /proc/cpuinfo
mount --bind "$device/cpu" /sys/devices/system/cpu
mount --bind "$device/class" /sys/class
mount --bind "$device/passwd" /etc/passwd
mount -t tmpfs -o size=32k none "$device/small"
mount -t tmpfs -o noexec none "$device/noexec"

mount -t tmpfs none "$root"
for entry in /*; do
    if [ -L "$entry" ]; then
        cp -P "$entry" "$root"
    elif [ -d "$entry" ] && [ "$entry" != /data ]; then
        mkdir "$root$entry" && mount --rbind "$entry" "$root$entry"
    fi
done
mkdir -p "$root/data/local" "$root/old" && ln -s "$device/home" "$root/data/local/tmp"
PATH=$PATH:/usr/sbin:/sbin pivot_root "$root" "$root/old"
cd /
exec unshare --map-user=1000 --map-group=1000 "$@"
