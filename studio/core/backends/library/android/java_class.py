"""The Java class of a library. All its work is in native methods, which resources/runtime/java holds."""

from collections.abc import Sequence
from dataclasses import dataclass

from studio.core.backends.library.android import class_file as jvm
from studio.core.backends.library.manifest import ModelEntry, Tensor
from studio.core.backends.library.templates import IMAGE_FORMATS

_STRING, _BUFFER = "Ljava/lang/String;", "Ljava/nio/ByteBuffer;"
_SIZE, _LAYOUT = {"width": "I", "height": "I"}, {"stride": "I", "format": "I"}
# The forms in which an image can be given, by the ending of their C functions' names.
_IMAGES = {
    "colours": {"argb": "[I", **_SIZE},
    "bytes": {"pixels": "[B", **_SIZE, **_LAYOUT},
    "buffer": {"pixels": _BUFFER, **_SIZE, **_LAYOUT},
}
_MAX_INT = 2**31 - 1


@dataclass(frozen=True)
class NativeMethod:
    name: str
    function: str  # in C
    parameters: dict[str, str]  # with their descriptors
    result: str = "V"
    flags: int = jvm.PUBLIC | jvm.SYNCHRONIZED

    @property
    def descriptor(self) -> str:
        return f"({''.join(self.parameters.values())}){self.result}"


def class_name(model: ModelEntry) -> str:
    return f"modelstudio/{model.name[0].upper()}{model.name[1:]}Model"


def result_name(model: ModelEntry) -> str:
    return f"{class_name(model)}$Result"


def native_methods(model: ModelEntry) -> list[NativeMethod]:
    methods = [
        NativeMethod("open", "open", {"threads": "I"}, flags=jvm.PRIVATE),
        NativeMethod("close", "close", {}),
        NativeMethod("run", "run", {"inputs": f"[{_BUFFER}", "outputs": f"[{_BUFFER}"}),
    ]
    if model.pictures is None:
        return methods
    results = f"[L{result_name(model)};"
    answers = {"classify": ({"count": "I"}, results), "detect": ({"leastScore": "F"}, results), "segment": ({}, "[I")}
    methods.append(NativeMethod("className", "name_class", {"label": "I"}, _STRING, jvm.PUBLIC | jvm.STATIC))
    for name in model.pictures.functions:
        if name in answers:
            more, result = answers[name]
            methods += [NativeMethod(name, f"{name}_{form}", image | more, result) for form, image in _IMAGES.items()]
        else:
            methods.append(NativeMethod(name, name, {"box": "I"}, "[F" if name == "keypoints" else "[B"))
    return methods


def class_files(model: ModelEntry, library_name: str) -> list[jvm.ClassFile]:
    """`library_name` is as System.loadLibrary takes it."""
    main = jvm.ClassFile(class_name(model), ["java/lang/AutoCloseable"])
    for name, descriptor in {"handle": "J", **_SIZE}.items():  # the size is that of the last image
        main.add_field(jvm.PRIVATE, name, descriptor)
    for name, number in _constants(model).items():
        main.add_field(jvm.PUBLIC | jvm.STATIC | jvm.FINAL, name, "I", number)
    load = main.push_string(library_name) + main.call("java/lang/System", "loadLibrary", f"({_STRING})V", True)
    main.add_method(jvm.STATIC, "<clinit>", "()V", [], load + jvm.RETURN)
    start = jvm.LOAD_THIS + main.call("java/lang/Object", "<init>", "()V") + jvm.LOAD_THIS
    end = main.call(main.name, "open", "(I)V") + jvm.RETURN
    main.add_method(jvm.PUBLIC, "<init>", "()V", [], start + jvm.PUSH_ZERO + end)
    main.add_method(jvm.PUBLIC, "<init>", "(I)V", ["threads"], start + jvm.LOAD_FIRST_INT + end)
    for method in native_methods(model):
        main.add_method(method.flags | jvm.NATIVE, method.name, method.descriptor, list(method.parameters))
    if model.pictures is None or "segment" in model.pictures.functions:
        return [main]
    result = jvm.ClassFile(result_name(model))
    sides = ("left", "top", "right", "bottom") if "detect" in model.pictures.functions else ()
    for name, descriptor in {"label": "I", "name": _STRING, **dict.fromkeys(("score", *sides), "F")}.items():
        result.add_field(jvm.PUBLIC, name, descriptor)
    for each in (main, result):
        each.declare_nested(result.name)
    return [main, result]


def _constants(model: ModelEntry) -> dict[str, int]:
    sides: dict[str, Sequence[Tensor]] = {"INPUT": model.inputs, "OUTPUT": model.outputs}
    sizes = {f"{side}{at}_BYTES": each.bytes for side, tensors in sides.items() for at, each in enumerate(tensors)}
    formats = {name: number for number, name in enumerate(IMAGE_FORMATS)} if model.pictures else {}
    return {name: size for name, size in sizes.items() if size <= _MAX_INT} | formats
