"""A Wine prefix in which the program can run. Stub libraries supply what Windows has and Wine 8 lacks."""

import os
import re
from pathlib import Path, PureWindowsPath

from installer.packages.build_dir import require
from installer.packages.systems import WINDOWS
from installer.smoke_tests.harness import Context, run

_EXPORT = "__declspec(dllexport)"
_RANDOM_BYTES = f"""
char SystemFunction036(void *, unsigned long);
{_EXPORT} int ProcessPrng(void *to, unsigned long long count) {{ return SystemFunction036(to, count); }}
"""
# Loaded into zig alone. Wine refuses its file locks, which now succeed at once; answers the newer ways to delete and
# rename (64 and 65) with a status on which zig does not fall back; and reads no attributes relative to a folder.
_ZIG_HOOKS = """
#define VER_H
#include <windows.h>
#include <winternl.h>
static LONG (*set_information)(void *, void *, void *, ULONG, int);
static LONG succeed(void) { return 0; }
static LONG older_ways(void *file, void *status, void *information, ULONG size, int kind) {
    return kind == 64 || kind == 65 ? STATUS_INVALID_PARAMETER : set_information(file, status, information, size, kind);
}
static LONG attributes_by_opening(OBJECT_ATTRIBUTES *name, FILE_BASIC_INFORMATION *found) {
    HANDLE file;
    IO_STATUS_BLOCK io;
    LONG status = NtOpenFile(&file, FILE_READ_ATTRIBUTES, name, &io, FILE_SHARE_VALID_FLAGS, 0);
    if (status) return status;
    status = NtQueryInformationFile(file, &io, found, sizeof *found, FileBasicInformation);
    CloseHandle(file);
    return status;
}
static void *replace(const char *name, void *with) {
    char *zig = (char *)GetModuleHandleA(0);
    IMAGE_NT_HEADERS *headers = (void *)(zig + ((IMAGE_DOS_HEADER *)zig)->e_lfanew);
    IMAGE_DATA_DIRECTORY table = headers->OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_IAT];
    void **imports = (void **)(zig + table.VirtualAddress), *real = GetProcAddress(GetModuleHandleA("ntdll"), name);
    DWORD before;
    VirtualProtect(imports, table.Size, PAGE_READWRITE, &before);
    for (DWORD index = 0; index < table.Size / sizeof *imports; index++)
        if (imports[index] == real) imports[index] = with;
    return real;
}
BOOL WINAPI DllMain(HINSTANCE self, DWORD why, void *unused) {
    if (why != DLL_PROCESS_ATTACH) return TRUE;
    replace("NtLockFile", succeed);
    replace("NtUnlockFile", succeed);
    replace("NtQueryAttributesFile", attributes_by_opening);
    set_information = replace("NtSetInformationFile", older_ways);
    return TRUE;
}
"""
_COLOUR_PROFILES = ("WcsCreateIccProfile", "OpenColorProfileW", "CloseColorProfile", "GetColorProfileFromHandle")
_FILE_VERSIONS = ("GetFileVersionInfoSizeW", "GetFileVersionInfoW", "VerQueryValueW")


class Wine:
    def __init__(self, context: Context, display: str) -> None:
        require("wine")
        self._context, self.drive = context, context.folder / "prefix" / "drive_c"
        self._env = {
            "PATH": os.environ["PATH"],
            "HOME": str(context.folder),
            "USER": "José Nuñez",
            "LANG": "C.UTF-8",
            "DISPLAY": display,
            "WINEPREFIX": str(self.drive.parent),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "mscoree,mshtml=;winemenubuilder.exe,winedbg.exe=d;ucrtbase,mscms=n,b",
            "KMP_AFFINITY": "disabled",
            # zig compiles its C library once, in hundreds of processes, each of which Wine is slow to start.
            "ZIG_GLOBAL_CACHE_DIR": windows_path(context.build_dir.folder / "wine-zig"),
        }

    def boot(self) -> None:
        self.run("wineboot", "--init")
        self.run("winecfg", "-v", "win10")
        self.set_value(r"HKCU\Software\Wine\AppDefaults\zig.exe\DllOverrides", "version", "native")

    def run(self, *words: str | Path, status: int = 0, **variables: str) -> str:
        return run("wine", *words, status=status, env={**self._env, **variables}, cwd=self._context.folder)

    def wait(self) -> None:
        """Wait until every program has ended: an uninstaller carries on as a copy of itself."""
        run("wineserver", "--wait", env=self._env)

    def set_value(self, key: str, name: str, value: str) -> None:
        self.run("reg", "add", key, "/v", name, "/d", value, "/f")

    def registry(self) -> str:
        self.wait()
        return (self.drive.parent / "user.reg").read_text(encoding="utf-8")

    def add_stubs(self, runtime: Path) -> None:
        qt = (runtime / WINDOWS.site_packages / "PySide6" / "Qt6Core.dll").read_bytes()
        codecs = {name.decode() for name in re.findall(rb"(?i)ucnv_\w+", qt)}
        for library, source in {
            "icuuc": _stub_functions(*codecs),
            "mscms": _stub_functions(*_COLOUR_PROFILES),
            "bcryptprimitives": _RANDOM_BYTES,
            "version": _stub_functions(*_FILE_VERSIONS) + _ZIG_HOOKS,
        }.items():
            path = self._context.folder / f"{library}.c"
            path.write_text(source, encoding="utf-8")
            made = self.drive / "windows" / "system32" / f"{library}.dll"
            flags = ("-target", "x86_64-windows-gnu", "-shared", "-Os")
            self._context.build_dir.zig(WINDOWS, "cc", *flags, path, "-lntdll", "-o", made)


def windows_path(path: Path) -> str:
    return str(PureWindowsPath("Z:", path))


def _stub_functions(*names: str) -> str:
    return "".join(f"{_EXPORT} void *{name}(void) {{ return 0; }}\n" for name in names)
