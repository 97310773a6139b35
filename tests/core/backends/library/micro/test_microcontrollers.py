"""Builds for microcontrollers, from the command to a program that the vendors' compiler links."""

import shutil
import subprocess
import zipfile

import pytest

from studio.core import BuildOptions, StudioError, save_model
from studio.core.backends.library.manifest import read_manifest
from studio.core.workflows.build import build_libraries, footprint_of
from studio.core.workflows.build_plan import plan
from tests.core.backends.library.libraries import build_model, deploy_of
from tests.core.backends.library.micro import nets
from tests.support import parse_model, random_array, sample_folder, small_cnn, tinted_samples

with_emulator = pytest.mark.skipif(not shutil.which("qemu-system-arm"), reason="needs qemu-system-arm")
M4 = {"os": "none", "cpu": "cortex-m4"}


def build_quantized(folder, **settings):
    samples = sample_folder(folder / "samples", (1, 3, 16, 16), 4)
    graph = (
        "g (float[1,3,16,16] x) => (float[1,2,7,7] y) { c = Conv(x, w)  r = Relu(c)  y = Conv<strides=[2,2]>(r, v) }"
    )
    model = parse_model(graph, w=random_array(4, 3, 3, 3), v=random_array(2, 4, 2, 2))
    return build_model(model, folder, board="nano-33-ble", samples=str(samples), **settings)


@pytest.fixture(scope="module")
def quantized(tmp_path_factory):
    return build_quantized(tmp_path_factory.mktemp("8 bits"), quant_bit="8bit")


@pytest.fixture(scope="module")
def in_floats(tmp_path_factory):
    graph = """g (float[1,3,8,8] x) => (float[1,4,8,8] y) {
        c = Conv<pads=[1,1,1,1]>(x, w)  a = Abs(c)  s = Sqrt(a)  f = Floor(x)  m = ReduceMax(f)  y = Add(s, m) }"""
    model = parse_model(graph, w=random_array(4, 3, 3, 3))
    return build_model(model, tmp_path_factory.mktemp("floats"), **M4, name="other")


@with_emulator
def test_a_float_model_is_quantized_into_integer_kernels(quantized):
    assert quantized.verdict.kind == "close" and "emulator" in quantized.verdict.sentence, quantized.verdict
    assert not any("general" in note for note in quantized.notes)
    deploy = deploy_of(quantized)
    multiplications = sum(kernel["operations"] for kernel in deploy["build"]["kernels"]) // 2
    assert multiplications / 2 < deploy["check"]["timing"]["instructions"] < 30 * multiplications
    assert 3 * 16 * 16 * 4 < deploy["build"]["ram_bytes"] < 2 * 3 * 16 * 16 * 4
    check = read_manifest(quantized.folder / "net.deploy.json").check
    assert check.timing is None and 0 < check.count.stack_bytes < 1000


@with_emulator
def test_any_other_model_gets_the_general_kernels(in_floats, studio_command):
    assert in_floats.verdict.kind == "same" and "floats" in in_floats.notes[-1]
    assert "4x8x8" in studio_command("run", in_floats.folder / "other.deploy.json").out.replace("×", "x")


@pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="needs gcc-arm-none-eabi")
@pytest.mark.parametrize("floats", ["hard", "softfp", "soft"])
def test_two_libraries_link_with_gcc_and_no_c_library(quantized, in_floats, floats, tmp_path):
    zipfile.ZipFile(quantized.folder / "net_arduino.zip").extractall(tmp_path)
    (tmp_path / "sketch.cpp").write_text(
        "struct { void begin(int) {} template <class T> void print(T) {} void println(long) {} } Serial;\n"
        'unsigned long micros() { return 0; } void delay(int) {}\n#include "net/examples/Run/Run.ino"\n'
    )
    flags = f"-mcpu=cortex-m4 -mfloat-abi={floats} -mfpu=fpv4-sp-d16 -Os -Wall -Werror -ffreestanding -fno-exceptions"
    inputs = ["sketch.cpp", in_floats.folder / "other_example.c", in_floats.library, "-Inet/src", "-Lnet/src/cortex-m4"]
    linking = ["-nostdlib", "-lnet", "-lgcc", "-Wl,-e,main,--fatal-warnings"]
    finished = subprocess.run(
        ["arm-none-eabi-gcc", *flags.split(), *inputs, *linking], cwd=tmp_path, capture_output=True
    )
    assert (finished.returncode, finished.stderr) == (0, b""), finished.stderr.decode()


def test_without_the_emulator_the_same_arithmetic_runs_here(tmp_path, monkeypatch, studio_command):
    net = nets.IntegerNet(0)
    net.convolution((5, 5, 3), 4, (3, 3))
    monkeypatch.setenv("PATH", str(tmp_path))
    said = studio_command("build", "-f", net.save(tmp_path / "net.tflite"), "--board", "Pico", "-s", tmp_path).out
    assert "not checked: " in said and "same integer arithmetic" in said and "(largest difference 0)" in said
    assert "apt install qemu-system-arm" in said and "of 270 kB" in said


def test_a_model_that_does_not_fit_is_refused_with_its_layer(tmp_path, studio_command):
    net = nets.IntegerNet(0)
    net.dense(1, 600, 500)
    said = studio_command("build", "-f", net.save(tmp_path / "n.tflite"), "--board", "uno-r4", "-s", tmp_path, status=2)
    assert "Gemm" in said.err and "flash" in said.err and not list(tmp_path.rglob("*.a"))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"os": "none"}, "must be named"),
        ({"os": "none", "cpu": "cortex-a53"}, "cortex-m33"),
        ({"board": "pico", "cpu": "cortex-m4"}, "has a cortex-m0plus"),
        ({**M4, "debug": True}, "no debug build"),
        ({**M4, "accelerator": "gpu"}, "no accelerator"),
    ],
)
def test_contradictions(tmp_path, settings, words):
    with pytest.raises(StudioError, match=words):
        build_model(small_cnn(), tmp_path, **settings)


def test_auto_gets_the_integer_kernels_where_8_bits_will_do(quantized, tmp_path):
    built = build_quantized(tmp_path, quant_bit="auto", max_drop=4)
    assert not any("general kernels" in note for note in built.notes)
    assert built.library.stat().st_size == quantized.library.stat().st_size


@pytest.mark.parametrize("precision", ["none", "8bit", "auto"])
def test_the_ram_that_is_shown_before_a_build_is_what_is_built(tmp_path, precision):
    source, samples = save_model(small_cnn(), tmp_path / "net.onnx")[0], tinted_samples(tmp_path / "samples")
    options = BuildOptions(
        files=[source],
        board="nano-33-ble",
        quant_bit=precision,
        samples=str(samples),
        no_check=True,
        save=tmp_path / "built",
    )
    (request,) = plan(options)
    assert footprint_of(request).ram_bytes == deploy_of(build_libraries(options).each[0])["build"]["ram_bytes"]
