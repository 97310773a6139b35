"""Links libNAME.so, which is all that a release APK extracts, and packs it with its Java class as an .aar."""

import io
import zipfile
from dataclasses import replace
from pathlib import Path

from studio.core.backends.library import error_codes
from studio.core.backends.library.android import java_class
from studio.core.backends.library.linking import Linker, UnlinkedCode
from studio.core.backends.library.manifest import Manifest
from studio.core.backends.library.templates import render
from studio.core.devices.target import ANDROID_API

_ABIS = {"aarch64": "arm64-v8a", "x86_64": "x86_64"}
# An app's library of one of these names would stand in for the system's.
_SYSTEM_LIBRARIES = (  # noqa: SIM905
    "aaudio amidi android binder_ndk c camera2ndk dl egl glesv1_cm glesv2 glesv3 icu jnigraphics log m mediandk "
    "nativehelper nativewindow neuralnetworks opencl openmaxal opensles sync vulkan z"
).split()
# Since Android 12, an app may load only those of the maker's libraries that it declares.
_OPENCL_DRIVERS = ("libOpenCL.so", "libOpenCL-pixel.so", "libGLES_mali.so", "libmali.so", "libPVROCL.so")


def app_library_name(name: str) -> str:
    return f"lib{name}_model.so" if name.lower() in _SYSTEM_LIBRARIES else f"lib{name}.so"


def write_for_apps(manifest: Manifest, linker: Linker, code: UnlinkedCode, folder: Path) -> list[Path]:
    model, library = manifest.model, folder / app_library_name(manifest.model.name)
    bridge = render(
        "java_bridge.c.j2",
        code.folder / "java_bridge.c",
        model=model,
        errors=error_codes.MEANINGS,
        class_name=java_class.class_name(model),
        result_name=java_class.result_name(model),
        methods=java_class.native_methods(model),
    )
    linker.library(replace(code, sources=(*code.sources, bridge), exports=(*code.exports, "JNI_OnLoad")), library)
    classes = java_class.class_files(model, library.stem.removeprefix("lib"))
    drivers = _OPENCL_DRIVERS if manifest.target.uses_opencl else ()
    described = render(
        "AndroidManifest.xml.j2", code.folder / "manifest.xml", model=model, api=ANDROID_API, drivers=drivers
    )
    with zipfile.ZipFile(jar := io.BytesIO(), "w") as archive:
        for each in classes:
            archive.writestr(f"{each.name}.class", each.to_bytes())
    with zipfile.ZipFile(path := folder / f"{model.name}.aar", "w") as archive:
        archive.write(described, "AndroidManifest.xml")
        archive.writestr("classes.jar", jar.getvalue())
        archive.writestr("R.txt", "")
        # Only native code names the classes' members, so a release build would rename or remove them.
        archive.writestr(
            "proguard.txt", "".join(f"-keep class {each.name.replace('/', '.')} {{ *; }}\n" for each in classes)
        )
        archive.write(library, f"jni/{_ABIS[manifest.target.host]}/{library.name}")
    return [library, path]
