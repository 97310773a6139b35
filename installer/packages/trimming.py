"""Removes files that the program never uses. Python modules mostly stay, since a user's model.py may import any."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from installer.packages.build_dir import files_in
from installer.packages.systems import WINDOWS, System

_RUNTIME = """
    info include share man etc compiler_compat libs Scripts Tools Library/include Library/lib Library/share
    Library/cmake lib/cmake lib/pkgconfig lib/python3.1 lib/libshm lib/libshm_windows lib/lib*san.so* lib/libitm.so*
    lib/libprotoc.so* lib/libomptarget* lib/libarcher* lib/libompd* lib/libturbojpeg* lib/libsleefquad* lib/libsleefdft*
    lib/libpython*.dylib DLLs/*_test* DLLs/xx* DLLs/_tkinter.pyd DLLs/*.ico *-conda*-linux-gnu ssl/misc
"""
_STANDARD_LIBRARY = """
    test idlelib tkinter turtledemo turtle.py lib2to3 ensurepip pydoc_data curses config-3* lib-dynload/_test*
    lib-dynload/_tkinter* lib-dynload/readline* lib-dynload/_curses* lib-dynload/nis* lib-dynload/xx*
"""
_SITE_PACKAGES = """
    bin share .lock hf_xet hf_xet-*
    torch/include torch/share torch/bin/protoc* torch/test
    tvm/3rdparty tvm/src tvm/include tvm/web tvm/cmake tvm_ffi/src
    cv2/data/*.xml cv2/opencv_videoio_ffmpeg*
    onnx/backend/test onnxruntime/capi/libonnxruntime.* onnxruntime/capi/onnxruntime.dll onnxruntime/datasets
    ai_edge_litert/libLiteRt*Accelerator.* ai_edge_litert/tools ai_edge_litert/vendors
    numpy/**/tests sympy/**/tests networkx/**/tests mpmath/tests psutil/tests qtpy/tests pyqtgraph/examples
    ziglang/lib/libcxx ziglang/lib/libcxxabi ziglang/lib/libtsan ziglang/lib/docs ziglang/lib/build-web
    ziglang/lib/libc/wasi ziglang/lib/libc/*bsd ziglang/lib/libc/include/any-windows-any/mshtm*
    shiboken6/include shiboken6/lib
"""
_NEVER_RUN = {".a", ".lib", ".pdb", ".pyc", ".pyi"}
_PROGRAMS_KEPT = re.compile(r"python(3|3\.\d+)?|torch_shm_manager")
_ZIG_HEADERS_KEPT = re.compile(r"any-.*|generic-(glibc|musl)|(aarch64|x86|x86_64)-linux-(any|gnu|musl)")

_QT_MODULES = "Core|Gui|Widgets|Svg|SvgWidgets|OpenGL|OpenGLWidgets|Test|DBus|XcbQpa|WaylandClient|WlShellIntegration"
_QT_PLUGINS = (
    r"iconengines/.*|styles/.*|platformthemes/.*|xcbglintegrations/.*|wayland-(decoration-client|shell-integration)/.*"
    r"|wayland-graphics-integration-client/.*|imageformats/(lib)?q(svg|jpeg|gif|ico|icns|tiff|webp)\..*"
    r"|platforms/(lib)?q(xcb|wayland|windows|cocoa|offscreen)\..*|platforminputcontexts/lib(compose|ibus).*"
)
_QT_KEPT = re.compile(
    rf"\w+\.py|support/.*|(lib)?pyside6\.abi3.*|(msvcp|vcruntime|concrt)140.*|Qt/lib/libicu.*"
    rf"|(Qt/lib/)?(lib)?Qt6?({_QT_MODULES})\..*|(Qt/)?plugins/({_QT_PLUGINS})"
)


def trim(runtime: Path, system: System) -> None:
    site = runtime / system.site_packages
    for folder, patterns in (
        (runtime, _RUNTIME),
        (runtime / system.standard_library, _STANDARD_LIBRARY),
        (site, _SITE_PACKAGES),
    ):
        for pattern in patterns.split():
            remove(folder.glob(pattern))
    remove(
        path for path in runtime.glob("bin/*") if not _PROGRAMS_KEPT.fullmatch(path.name) or path.name == "python3.1"
    )
    remove(path for path in site.glob("ziglang/lib/libc/include/*") if not _ZIG_HEADERS_KEPT.fullmatch(path.name))
    qt = site / "PySide6"
    remove(path for path in files_in(qt) if not _QT_KEPT.fullmatch(path.relative_to(qt).as_posix()))
    remove(path for path in files_in(runtime) if path.suffix in _NEVER_RUN)
    if system is WINDOWS:
        _gather_libraries(runtime)
    remove(path for path in files_in(runtime) if not path.exists())  # links to what has gone
    for folder in sorted(runtime.rglob("*"), reverse=True):
        if folder.is_dir() and not folder.is_symlink() and not any(folder.iterdir()):
            folder.rmdir()


def remove(paths: Iterable[Path]) -> None:
    for path in list(paths):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _gather_libraries(runtime: Path) -> None:
    """Beside python.exe, Windows finds them without the PATH that activating an environment would set."""
    for library in runtime.glob("Library/bin/*.dll"):
        library.replace(runtime / library.name)
    remove([runtime / "Library"])
