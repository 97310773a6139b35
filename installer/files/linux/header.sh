#!/bin/sh
# Model Studio @VERSION@ for one user. The rest of this file is the program, packed.
set -eu
header_bytes=@HEADER_BYTES@ tools_bytes=@TOOLS_BYTES@ megabytes=@MEGABYTES@

finish() {
    # Started from a file manager, there is no terminal to read it in.
    [ -t 1 ] || notify-send "Model Studio" "$2" 2>/dev/null || true
    if [ "$1" = 0 ]; then printf '%s\n' "$2"; else printf '%s\n' "$2" >&2; fi
    exit "$1"
}

data=${XDG_DATA_HOME:-$HOME/.local/share}
folder=$HOME/.local/opt/model-studio
if [ -f "$data/model-studio/installed-in" ]; then folder=$(cat "$data/model-studio/installed-in"); fi
usage="Usage: sh $0 [FOLDER]
Installs Model Studio @VERSION@ for you alone, in FOLDER or else in $folder. It needs no root."
case ${1:-} in
-h | --help) printf '%s\n' "$usage" && exit ;;
-*) finish 2 "$usage" ;;
esac
[ $# -le 1 ] || finish 2 "A folder with a space in its name needs quotes around it. $usage"

[ "$(uname -sm)" = "Linux x86_64" ] || finish 1 "This installer is for Linux on x86-64, and this computer is $(uname -sm)."
glibc=$(getconf GNU_LIBC_VERSION 2>/dev/null || echo "glibc 0")
printf '%s\n' "glibc @GLIBC@" "$glibc" | sort -CV ||
    finish 1 "This Linux is too old. Model Studio needs glibc @GLIBC@, as in Ubuntu 22.04, Debian 12 or RHEL 9."

answer=${1:-}
if [ $# = 0 ] && [ -t 0 ]; then
    printf 'Press Enter to install Model Studio in %s, or type another folder: ' "$folder"
    read -r answer
fi
case $answer in
"") ;;
/*) folder=$answer ;;
\~/*) folder=$HOME/${answer#??} ;;
*) folder=$PWD/$answer ;;
esac
case $folder in
*:*) finish 1 "Linux cannot load a program's libraries from a folder with a colon in its name. Choose another." ;;
esac

echo "Checking the download"
[ "$(tail -c +$((header_bytes + 1)) "$0" | sha256sum)" = "@SHA256@  -" ] ||
    finish 1 "This file is damaged or incomplete. Download it again."

{ mkdir -p "$folder" && [ -w "$folder" ]; } 2>/dev/null || finish 1 "You cannot write to $folder. Choose another folder."
stage=$folder/.unpacking
rm -rf "$stage"
[ -f "$folder/installed.json" ] || [ -z "$(ls -A "$folder")" ] ||
    finish 1 "$folder holds other files. Choose a new or empty folder."
free=$(df -PB1000000 "$folder" | { read -r _ && read -r _ _ _ left _ && echo "$left"; })
[ "$free" -ge $megabytes ] ||
    finish 1 "Installing needs $megabytes MB, and the drive of $folder has $free MB free. Free some space and try again."

trap 'rm -rf "$stage"; rmdir "$folder" 2>/dev/null || true' EXIT
trap 'exit 130' INT TERM HUP
mkdir -p "$stage/tools" "$stage/new"
echo "Unpacking. This takes about a minute."
[ -t 1 ] || notify-send "Model Studio" "Installing. This takes about a minute." 2>/dev/null || true
tail -c +$((header_bytes + 1)) "$0" | head -c $tools_bytes | (cd "$stage/tools" && tar -xzm --no-same-owner)
tail -c +$((header_bytes + tools_bytes + 1)) "$0" | "$stage/tools/bin/xz" -dcf |
    (cd "$stage/new" && tar -x --no-same-owner --strip-components=3 ./@HOME@) ||
    finish 1 "Unpacking failed, and nothing was changed. The drive may be full, or may not allow programs: choose another folder."

status=0
said=$("$stage/new/runtime/@PYTHON@" -I -B "$stage/new/share/user_install.py" install "$folder" 2>&1) || status=$?
finish "$status" "$said"
