"""An Arm board with a real sshd, and a phone behind the real adb. Both are sandboxes on this computer's loopback."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import adbutils
import asyncssh
import keyring.backend
import psutil
import pytest

from studio.core.backends.library.linking import linker_for
from studio.core.devices.target import Target
from studio.core.jobs.subprocesses import kill_process_tree
from tests.core.backends.library.libraries import ARM_SYSTEM
from tests.core.devices.beds.cable import Cable

HERE = Path(__file__).parent
PASSWORD = "rasp berry$1"
_HASH = "$6$board$PmL6J5Oly5PaU5MqDTJDEQSmsMP0a4SYObq9VlQDmwFD9sW5ybm2awZNAsGCU8VqvWo/7/vri7M1uGooM.ehq1"
_FLAGS = "fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop asimddp"
_CORES = [(0xD05, 414, 1800000), (0xD0B, 1024, 2400000), (0xD0B, 1024, 2400000)]  # part, capacity and kHz


class MemoryKeyring(keyring.backend.KeyringBackend):
    priority, secrets = 1, {}

    def get_password(self, service, username):
        return self.secrets.get((service, username))

    def set_password(self, service, username, password):
        self.secrets[service, username] = password

    def delete_password(self, service, username):
        del self.secrets[service, username]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o700)
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def await_port(port, process, log):
    while process.poll() is None:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.02)
    pytest.fail(f"{process.args} has ended: {log.read_text()}")


class StandIn:
    """One little core and two big ones. Its tools and its sensors are files in `folder`, which a test may change."""

    def __init__(self, folder):
        mount = ["unshare", "--map-root-user", "--mount", "mount", "-t", "binfmt_misc", "none", folder]
        if (
            not ARM_SYSTEM.is_dir()
            or not shutil.which("unshare")
            or subprocess.run(mount, capture_output=True).returncode
        ):
            pytest.skip("needs qemu-user, and user namespaces on Linux 6.7 or later")
        self.folder, self.home, self.port, self._processes = folder, folder / "home", free_port(), []
        self.own_folder = self.home / ".model-studio"
        for name in ("binfmt", "root", "small", "noexec", "home", "bin"):
            (folder / name).mkdir()
        write(folder / "passwd", f"pi:{_HASH}:1000:1000::{self.home}:/bin/sh\n")
        self.variables = {"PATH": f"{folder}/bin:/usr/bin:/bin", "QEMU_LD_PREFIX": str(self._c_libraries())}
        self.cable = Cable(self.port)
        self._write_system()

    def reset(self):
        self.cable.plug_in()
        for folder in (self.home, self.folder / "bin"):
            shutil.rmtree(folder)
            folder.mkdir()
        self._write_system()

    def tool(self, name, script):
        write(self.folder / "bin" / name, f"#!/bin/sh\n{script}\n")

    def call_itself(self, system, machine):
        self.tool("uname", f"case $1 in -s) echo {system};; -r) echo 7.1.0;; *) echo {machine};; esac")

    def set_clock(self, khz):
        for core in (1, 2):
            for name in ("scaling_cur_freq", "scaling_max_freq"):
                write(self.folder / f"cpu/cpu{core}/cpufreq/{name}", f"{khz}\n")

    def programs(self):
        """Those that run in its working folders."""
        found = psutil.process_iter(["cwd", "status"])
        return [each for each in found if str(self.own_folder) in (each.info["cwd"] or "")]

    def start(self, command, port, variables):
        log = self.folder / f"{port}.log"
        with log.open("w") as output:
            process = subprocess.Popen(command, env=variables, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        self._processes.append(process)
        await_port(port, process, log)

    def start_inside(self, command, variables):
        sandbox = ["unshare", "--map-root-user", "--mount", "sh", HERE / "sandbox.sh", self.folder]
        self.start([*sandbox, *command], self.port, variables)

    def close(self):
        self.cable.close()
        for process in self._processes:
            kill_process_tree(process)
            process.wait()

    def _c_libraries(self):
        """qemu takes one folder for both kinds of program. Each loader passes over the other's libraries."""
        (lib := self.folder / "system" / "lib").mkdir(parents=True)
        for file in (ARM_SYSTEM / "lib").glob("*.so.*"):
            (lib / file.name).symlink_to(file)
        (lib / "arm-linux-gnueabihf").symlink_to("/usr/arm-linux-gnueabihf/lib")
        (lib / "ld-linux-armhf.so.3").symlink_to("arm-linux-gnueabihf/ld-linux-armhf.so.3")
        return lib.parent

    def _write_system(self):
        cpuinfo = ""
        for core, (part, capacity, khz) in enumerate(_CORES):
            cpuinfo += f"processor\t: {core}\nFeatures\t: {_FLAGS}\nCPU implementer\t: 0x41\nCPU part\t: {part:#x}\n\n"
            write(self.folder / f"cpu/cpu{core}/cpu_capacity", f"{capacity}\n")
            write(self.folder / f"cpu/cpu{core}/cpufreq/cpuinfo_max_freq", f"{khz}\n")
        write(self.folder / "cpuinfo", cpuinfo)
        write(self.folder / "class/thermal/thermal_zone0/type", "cpu-thermal\n")
        write(self.folder / "class/thermal/thermal_zone0/temp", "48300\n")
        self.set_clock(2400000)
        self.call_itself("Linux", "aarch64")


class Board(StandIn):
    """It takes `PASSWORD`, or the key `user_key`."""

    def __init__(self, folder):
        sshd = shutil.which(os.environ.get("MODEL_STUDIO_SSHD", "sshd")) or pytest.skip("needs sshd")
        super().__init__(folder)
        self.host_key, self.user_key = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
        self.address, self.fingerprint = f"pi@127.0.0.1:{self.cable.port}", self.host_key.get_fingerprint()
        settings = {
            "ListenAddress": f"127.0.0.1:{self.port}",
            "HostKey": write(folder / "host_key", self.host_key.export_private_key().decode()),
            "AuthorizedKeysFile": write(folder / "authorized_keys", self.user_key.export_public_key().decode()),
            "SetEnv": " ".join(f"{name}={value}" for name, value in self.variables.items()),
            "PidFile": "none",
            **dict.fromkeys(("StrictModes", "UsePAM", "UseDNS", "KbdInteractiveAuthentication"), "no"),
        }
        config = write(folder / "sshd_config", "".join(f"{name} {value}\n" for name, value in settings.items()))
        libraries = ":".join(map(str, Path(sshd).parents[1].glob("lib/*-linux-gnu")))  # of one that is only unpacked
        self.start_inside([sshd, "-D", "-e", "-f", config], {"PATH": os.defpath, "LD_LIBRARY_PATH": libraries})

    def known_hosts_line(self, key=None):
        return f"[127.0.0.1]:{self.cable.port} {(key or self.host_key).export_public_key().decode()}"


class Phone(StandIn):
    """Its loader and its C library are glibc's under Android's names, unless `system` is a folder with real ones."""

    def __init__(self, folder, system=None):
        super().__init__(folder)
        self.serial, server_port = f"127.0.0.1:{self.cable.port}", free_port()
        self.address = f"adb://{self.serial}"
        self.adb_variables = {
            "ANDROID_ADB_SERVER_PORT": str(server_port),
            "ADB_MDNS": "0",
            "ADB_EMU": "0",
            "ADB_USB": "0",
        }
        if system is None:
            system = self._imitate_android()
            self.variables["QEMU_SET_ENV"] = f"LD_LIBRARY_PATH=.:{system}/system/lib64:{ARM_SYSTEM}/lib"
        self.variables["QEMU_LD_PREFIX"] = str(system)
        self.start_inside([os.path.realpath(sys.executable), HERE / "adbd.py", str(self.port), folder], self.variables)
        (folder / "computer").mkdir()
        server = [adbutils.adb_path(), "nodaemon", "server"]
        self.start(server, server_port, {"HOME": str(folder / "computer"), **self.adb_variables})

    def _write_system(self):
        super()._write_system()
        (self.folder / "locked").unlink(missing_ok=True)
        self.tool("getprop", 'case $1 in *.sdk) echo 34;; *.release) echo 14;; *.model) echo "Stand-in 8";; esac')

    def _imitate_android(self):
        system = self.folder / "android" / "system"
        start = "void __libc_init(void *stack, void *unused, void (*main)(void)) { main(); }\n"
        source = write(system / "lib64" / "libc.c", f"#include <stdlib.h>\nvoid *needs_glibc = exit;\n{start}")
        compiler = linker_for(Target("aarch64", "linux")).compiler()
        subprocess.run([*compiler, "-O2", "-s", "-shared", source, "-o", source.with_suffix(".so")], check=True)
        (system / "bin").mkdir()
        links = {"bin/linker64": "ld-linux-aarch64.so.1", "lib64/libm.so": "libm.so.6", "lib64/libdl.so": "libdl.so.2"}
        for name, original in links.items():
            (system / name).symlink_to(ARM_SYSTEM / "lib" / original)
        return system.parent
