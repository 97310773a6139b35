"""Files of formats that are not read are named for what they are."""

import struct
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from studio.core.formats import identify
from studio.core.formats.foreign import refuse_foreign, refuse_likely_foreign
from studio.core.jobs import StudioError, scratch_folder

NUMBERS = struct.pack("<4f", 0, 0.5, -1, 2)
FILES = {
    "yolov4.cfg": (b"\xef\xbb\xbf# tiny\r\n\r\n[net]\r\nbatch=1\r\n", "Darknet.*darknet_onnx_export"),
    "yolov4.weights": (struct.pack("<3iq", 0, 2, 5, 0) + NUMBERS, "Darknet"),
    "model.ncnn.param": (b"7767517\n2 2\nInput data 0 1 data\n", "ncnn.*made from"),
    "model.ncnn.bin": (NUMBERS, "ncnn"),
    "alone.param.bin": (struct.pack("<3i", 7767517, 2, 2), "ncnn"),
    "half.bin": (struct.pack("<I", 0x01306B47) + NUMBERS, "ncnn"),
    "inference.pdmodel": (b"\n\x10\x08\x00", "PaddlePaddle.*paddle2onnx"),
    "inference.pdiparams": (NUMBERS, "PaddlePaddle"),
    "inference.json": (b'{"base_code":{"magic":"pir","trainable":true,"version":1},"program":{}}', "PaddlePaddle"),
    "best.pdparams": (b"\x80\x04}.", "PaddlePaddle training checkpoint"),
    "Net.mlmodel": (b"\x08\x04\x12\x00", "Core ML model.*onnxmltools"),
    "ir.xml": (b'<?xml version="1.0"?>\n<net name="m" version="11">\n\t<layers>', "OpenVINO.*openvino2onnx"),
    "ir.bin": (NUMBERS, "OpenVINO"),
    "best.engine": (b"\x02\x00\x00\x00{}ftrt\x00\x00", "TensorRT"),
    "renamed.onnx": (b"ptrt\x00\x00\x00\x00", "TensorRT"),
    "best.rknn": (b"RKNN\x00\x00\x00\x00", "Rockchip"),
    "llama.bin": (b"GGUF\x03\x00\x00\x00", "GGUF.*Hugging Face"),
}


@pytest.fixture
def folder(tmp_path):
    for name, (contents, _) in FILES.items():
        (tmp_path / name).write_bytes(contents)
    return tmp_path


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_named_with_the_way_to_onnx(folder, name):
    with pytest.raises(StudioError, match=f"^{name} is .*{FILES[name][1]}"):
        identify(folder / name)


@pytest.mark.parametrize(
    ("name", "inside", "said"),
    [
        ("Net.mlpackage", "inference.json", "Core ML package"),
        ("Net.mlmodelc", "ir.bin", "compiled Core ML"),
        ("best_ncnn_model", "model.ncnn.param", "ncnn"),
        ("best_openvino_model", "ir.xml", "OpenVINO"),
    ],
)
def test_a_folder_is_named_too(tmp_path, name, inside, said):
    (tmp_path / name).mkdir()
    (tmp_path / name / inside).write_bytes(FILES[inside][0])
    with pytest.raises(StudioError, match=said):
        identify(tmp_path / name)


@pytest.mark.parametrize("command", ["info", "convert", "build"])
@pytest.mark.parametrize("names", [["yolov4.cfg", "yolov4.weights"], ["model.ncnn.bin"], ["inference.json"]])
def test_commands_say_so(folder, studio_command, command, names):
    files = [word for name in names for word in (["-f"] if command == "build" else []) + [folder / name]]
    after = {"convert": ["-o", folder / "out.onnx"]}.get(command, [])
    said = studio_command(command, *files, *after, status=2).err
    assert FILES[names[0]][1].partition(".")[0] in said


def test_pytorch_files_with_the_same_endings_are_still_read(folder):
    for name in ("model.ncnn.bin", "yolov4.weights"):
        with zipfile.ZipFile(folder / name, "w") as archive:
            archive.writestr("archive/data.pkl", b"\x80\x02}.")
            archive.writestr("archive/version", "3")
        assert identify(folder / name).format.name == "pytorch"


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("quant.cfg", b"[quantization]\nbits=8\n"),
        ("net.param", struct.pack("<2Q", 0x112, 0)),  # MXNet's
        ("other.bin", NUMBERS),
        ("denied.xml", b'<?xml version="1.0"?><Error/>'),
    ],
)
def test_other_files_with_those_endings_are_not_taken_for_them(tmp_path, name, contents):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(StudioError) as raised:
        identify(tmp_path / name)
    assert "does not read this format" not in raised.value.message


@settings(max_examples=60, derandomize=True)
@given(st.sampled_from(list(FILES)), st.integers(0, 60), st.binary(max_size=30))
def test_any_contents_are_passed_on_or_refused_with_advice(name, length, more):
    with scratch_folder() as folder:
        (folder / name).write_bytes(FILES[name][0][:length] + more)
        try:
            refuse_foreign([folder / name])
            refuse_likely_foreign([folder / name])
        except StudioError as error:
            assert error.message.startswith(name) and error.advice
