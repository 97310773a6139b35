"""Names the formats that cannot be read here, and says how to get ONNX from each."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from studio.core.jobs import StudioError
from studio.core.model.io.file_checks import read_head

_HEAD_BYTES = 1 << 14  # a Darknet .cfg may start with many lines of comments
_MAX_FOLDER_ENTRIES = 200
_FROM_SOURCE = "Open the model that it was made from, such as its .pt or .onnx file."


@dataclass(frozen=True)
class _Foreign:
    what: str  # completes "NAME is ..."
    advice: str
    start: bytes = b""  # a pattern for the start of its main file, whatever that is called
    suffixes: tuple[str, ...] = ()  # endings that only this format uses
    shared_suffixes: tuple[str, ...] = ()  # endings that count only if no reader takes the file

    def starts(self, head: bytes) -> bool:
        return bool(self.start and re.match(self.start, head, re.DOTALL))


_FORMATS = (
    _Foreign(
        "part of a Darknet model (.cfg and .weights)",
        "Make ONNX from it with `darknet_onnx_export model.cfg`, which comes with Darknet/YOLO "
        "(github.com/hank-ai/darknet), or with demo_darknet2onnx.py from github.com/Tianxiaomo/pytorch-YOLOv4. "
        "Then open that file.",
        rb"(?:\s|[#;][^\n]*\n)*+\[net(?:work)?\]",
        shared_suffixes=(".weights",),
    ),
    _Foreign(
        "part of an ncnn model (.param and .bin)",
        f"ncnn has no tool that converts back to ONNX. {_FROM_SOURCE}",
        rb"7767517\s|\xdd\x85\x76\x00|\x47\x6b\x30\x01",  # the graph as text, the graph in binary, and 16-bit weights
    ),
    _Foreign(
        "part of a PaddlePaddle model (.pdmodel or .json, and .pdiparams)",
        "Install paddlepaddle and paddle2onnx with pip. In the model's folder, with its own files' names, run "
        "`paddle2onnx --model_dir . --model_filename model.pdmodel --params_filename model.pdiparams "
        "--save_file model.onnx`. Then open that file.",
        rb'\s*\{\s*"base_code"\s*:\s*\{\s*"magic"\s*:\s*"pir"',
        (".pdmodel", ".pdiparams", ".pdiparams.info"),
    ),
    _Foreign(
        "a PaddlePaddle training checkpoint",
        "Export it as an inference model with the toolkit that trained it, and make ONNX from that with paddle2onnx.",
        suffixes=(".pdparams", ".pdopt"),
    ),
    _Foreign(
        "a Core ML package",
        f"Core ML Tools cannot convert it to ONNX. {_FROM_SOURCE}",
        suffixes=(".mlpackage",),
    ),
    _Foreign(
        "a compiled Core ML model",
        f"It cannot be converted back. {_FROM_SOURCE}",
        suffixes=(".mlmodelc",),
    ),
    _Foreign(
        "a Core ML model",
        f"{_FROM_SOURCE} Without that, `convert_coreml` of the Python package onnxmltools makes ONNX from the older "
        "kind of Core ML model (neural network, not ML Program).",
        suffixes=(".mlmodel",),
    ),
    _Foreign(
        "part of an OpenVINO model (IR: .xml and .bin)",
        f"{_FROM_SOURCE} OpenVINO cannot write ONNX, but the separate package openvino2onnx converts many models: "
        "`openvino2onnx model.xml`.",
        rb"\s*(?:<\?xml[^>]*>\s*)?<net\s[^>]*>\s*<layers",
    ),
    _Foreign(
        "a TensorRT engine, compiled for one kind of NVIDIA GPU",
        f"It cannot be converted back. {_FROM_SOURCE}",
        rb"[pf]trt[\x00-\x08]",
        shared_suffixes=(".engine", ".trt", ".plan"),
    ),
    _Foreign(
        "an RKNN model, compiled for a Rockchip NPU",
        f"It cannot be converted back. {_FROM_SOURCE}",
        rb"RKNN\x00|CYPTRKNN",
        (".rknn",),
    ),
    _Foreign(
        "a GGUF file: weights for llama.cpp and similar programs, without a graph",
        "Download the Hugging Face model that it was made from, with its config.json and .safetensors files, "
        "and open that folder.",
        rb"GGUF[\x00-\x08]",
        (".gguf",),
    ),
)


def refuse_foreign(paths: Sequence[Path]) -> None:
    """Raises for a file whose contents or ending leave no doubt, so that no reader mistakes it for its own."""
    for path in paths:
        if found := _certain(path):
            raise _error(path, found)


def refuse_likely_foreign(paths: Sequence[Path]) -> None:
    """For what no reader takes: weights are told by the file beside them, and a folder by the files in it."""
    for path in paths:
        if path.is_dir() and (found := _first_certain(islice(path.iterdir(), _MAX_FOLDER_ENTRIES))):
            raise _error(*found)
        graphs = (".param", ".param.bin", ".xml") if path.suffix.lower() == ".bin" else ()
        if found := _first_certain(map(path.with_suffix, graphs)):
            raise _error(path, found[1])
        for known in _FORMATS:
            if path.name.lower().endswith(known.shared_suffixes):
                raise _error(path, known)


def _certain(path: Path) -> _Foreign | None:
    head = read_head(path, _HEAD_BYTES).removeprefix(b"\xef\xbb\xbf") if path.is_file() else b""
    by_name = (known for known in _FORMATS if path.name.lower().endswith(known.suffixes) and path.exists())
    return next((known for known in _FORMATS if known.starts(head)), None) or next(by_name, None)


def _first_certain(paths: Iterable[Path]) -> tuple[Path, _Foreign] | None:
    return next(((path, found) for path in sorted(paths) if (found := _certain(path))), None)


def _error(path: Path, found: _Foreign) -> StudioError:
    return StudioError(f"{path.name} is {found.what}. Model Studio does not read this format.", found.advice)
