"""OpenCL libraries, on whatever device there is: PoCL, where the tests are set up."""

import ctypes.util
import os
import subprocess
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from studio.core.backends.library.linking import linker_for
from studio.core.backends.library.linking.elf import read_elf
from studio.core.backends.library.running import open_runnable
from studio.core.backends.unsupported import UnsupportedModel
from studio.core.devices.target import this_computer
from studio.core.jobs import Job, StudioError
from tests.core.backends.library.cpu.nets import Net, edge_cases, in_worker
from tests.core.backends.library.libraries import SYSTEM_LIBRARIES, as_android, build_model, on_linux
from tests.support import parse_model, random_array, run_onnx

pytestmark = [on_linux, pytest.mark.skipif(not ctypes.util.find_library("OpenCL"), reason="needs OpenCL")]


def test_operators_that_tvm_gets_wrong(tmp_path):
    model = parse_model(
        """g (float[1,2,17,17] x, float[1,1,3,3] small, int64[3] ids)
            => (float[1,4,9,9] pooled, float[1,1,4,4] resized, float[3,2] rows) {
            convolved = Conv<auto_pad="SAME_LOWER">(x, w)
            pooled = AveragePool<kernel_shape=[2,2], strides=[2,2], pads=[0,0,1,1], ceil_mode=1>(convolved)
            resized = Resize<mode="nearest", coordinate_transformation_mode="half_pixel">(small, , scales)
            rows = Gather(table, ids) }""",
        opset=19,
        w=random_array(4, 2, 2, 2),
        scales=np.float32([1, 1, 1.5, 1.5]),
        table=random_array(5, 2),
    )
    built = build_model(model, tmp_path, accelerator="gpu", debug=True, opt_level=2, no_check=True)
    assert not any("OpenCL" in name for name in read_elf(built.library).needed)
    feeds = {"x": random_array(1, 2, 17, 17), "small": random_array(1, 1, 3, 3), "ids": np.array([4, -2, 0])}
    with open_runnable(built.folder / "net.deploy.json") as engine:
        assert "OpenCL device" in engine.remark
        got = engine.run(feeds)
        for name, expected in run_onnx(model, feeds).items():
            np.testing.assert_allclose(got[name], expected, atol=1e-5)
        assert dict(engine.trace(feeds, ["convolved"]))["convolved"].shape == (1, 4, 17, 17)
        with pytest.raises(StudioError, match="out of range"):
            engine.run(feeds | {"ids": np.array([0, 5_000_000, 1])})


def test_a_driver_that_allows_only_small_work_groups(tmp_path):
    model = parse_model(
        """g (float[2,40,300] x) => (float[2,40,33] y, float[2,40] z) {
            y = MatMul(x, w)  z = ReduceMax<axes=[2],keepdims=0>(x) }""",
        w=random_array(300, 33),
    )
    selftest = build_model(model, tmp_path, accelerator="gpu", no_check=True).folder / "net_selftest" / "selftest"
    for limit in (4096, 24):
        environment = os.environ | {"POCL_MAX_WORK_GROUP_SIZE": str(limit), "POCL_CACHE_DIR": str(tmp_path)}
        assert b"PASSED" in subprocess.run([selftest, "1", "1"], env=environment, capture_output=True).stdout


def test_android_declares_its_drivers_and_knows_the_pixels(tmp_path):
    model = parse_model("g (float[5] x) => (float[5] y) { y = Relu(x) }")
    built = build_model(model, tmp_path, accelerator="gpu", os="android", name="m", no_check=True)
    with zipfile.ZipFile(built.folder / "m.aar") as archive:
        declared = ElementTree.fromstring(archive.read("AndroidManifest.xml")).findall(
            "application/uses-native-library"
        )
    assert {"libOpenCL.so", "libOpenCL-pixel.so"} <= {value for each in declared for value in each.attrib.values()}

    # The usual names lead to a library that is no driver, and the Pixel's to a stand-in that passes PoCL on.
    system, compiler = as_android(tmp_path / "system"), linker_for(this_computer()).compiler()
    for name in ("libOpenCL.so.1", "libOpenCL.so"):
        (system / name).symlink_to(system / "libm.so")
    real = f'-DREAL_DRIVER="{SYSTEM_LIBRARIES / "libOpenCL.so.1"}"'
    stand_in = [Path(__file__).with_name("pixel_driver.c"), real, "-o", system / "libOpenCL-pixel.so"]
    subprocess.run([*compiler, "-O2", "-s", "-shared", *stand_in], check=True)
    script = "import ctypes, sys; sys.exit(ctypes.CDLL(sys.argv[1]).m_open(1, ctypes.byref(ctypes.c_void_p())))"
    command = [sys.executable, "-I", "-S", "-c", script, built.folder / "libm_model.so"]
    assert subprocess.run(command, env=os.environ | {"LD_LIBRARY_PATH": str(system)}).returncode == 0
    (system / "libOpenCL-pixel.so").unlink()
    assert subprocess.run(command, env=os.environ | {"LD_LIBRARY_PATH": str(system)}).returncode == 6


def test_edge_cases_follow_the_definition(tmp_path):
    net, expected = edge_cases()
    model = ir.from_proto(onnx.shape_inference.infer_shapes(net.proto()))
    built = build_model(model, tmp_path, accelerator="gpu", no_check=True)
    with open_runnable(built.folder / "net.deploy.json") as engine:
        got = engine.run(net.feeds)
    for name, wanted in expected.items():
        np.testing.assert_array_equal(got[name], wanted, name)


def test_integers_beside_floats(tmp_path):
    model = parse_model(
        """g (uint8[1,2,4,5] picture, float[5] x) => (uint8[1,2,8,10] resized, float[5] cubes) {
            resized = Resize<mode="linear">(picture, , scales)  cubes = Pow(x, three) }""",
        scales=np.float32([1, 1, 2, 2]),
        three=3,
    )
    built = build_model(model, tmp_path, accelerator="gpu", opt_level=2)
    assert built.verdict.kind == "same"


def test_a_sum_of_one_term_gets_its_bias_once(tmp_path):
    model = parse_model(
        """g (float[1,4,5,5] x, float[6,1] column) => (float[1,4,5,5] scaled, float[6,4] spread) {
            scaled = Conv<group=4>(x, w, b)  spread = Gemm(column, row, b) }""",
        w=random_array(4, 1, 1, 1),
        row=random_array(1, 4),
        b=random_array(4),
    )
    assert build_model(model, tmp_path, accelerator="gpu").verdict.kind == "same"


def dense_layer():
    return parse_model("g (float[40,24] x) => (float[40,36] y) { y = MatMul(x, w) }", w=random_array(24, 36))


def test_kernels_for_a_phone_are_checked_on_this_computer(tmp_path, monkeypatch):
    for variable in ("ANDROID_NDK_HOME", "ANDROID_NDK_ROOT"):
        monkeypatch.delenv(variable, raising=False)
    built = build_model(dense_layer(), tmp_path, host="aarch64", os="android", accelerator="gpu")
    assert built.verdict.kind == "not checked"
    assert "Same results" in built.verdict.sentence and "OpenCL device" in built.verdict.sentence
    assert sorted(read_elf(built.library).needed) == ["libc.so", "libdl.so"]


def test_without_a_device(tmp_path, monkeypatch):
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    built = build_model(dense_layer(), tmp_path, accelerator="gpu", opt_level=1)
    assert built.verdict.kind == "not checked" and "no OpenCL device" in built.verdict.sentence
    assert built.library.is_file()


def test_what_cannot_be_built(tmp_path):
    model = parse_model("g (float[4,4] x) => (int64[2,N] places, float y) { places = NonZero(x)  y = Det(x) }")
    with pytest.raises(UnsupportedModel) as raised:
        build_model(model, tmp_path, accelerator="gpu")
    assert sorted(node.op_type for node in raised.value.nodes) == ["Det", "NonZero"]


def test_tiled_kernels_of_every_kind_with_their_activations():
    net = Net()
    x = net("Mish", net("Conv", net.input(2, 3, 37, 35), net.normal(21, 3, 3, 3, scale=0.2), strides=[2, 2]))
    x = net("PRelu", net("Conv", x, net.normal(21, 1, 3, 3), group=21, pads=[1] * 4), net.normal(21, 1, 1))
    net("GlobalAveragePool", x), net("Conv", x, net.normal(6, 7, 1, 1), group=3)
    net("Resize", net.channels_last_input(1, 6, 1, 5), "", [1.0, 1, 1, 2], mode="linear")
    rows = net("LayerNormalization", net("Gather", net.normal(9, 12), net.feed(np.array([[8, -2, 0]]))), net.normal(12))
    net("Softmax", net("MatMul", rows, net.input(1, 12, 5)))
    labels = [kernel.description for kernel in net.check("opencl")]
    assert "Conv + Mish (3×3, 3→21, on 18×17, float32)" in labels
    net.feeds["in2"] = np.array([[0, 9, 0]])
    with pytest.raises(StudioError, match="out of range"):
        in_worker("build_and_run", net.model(), net.feeds, "opencl")


def test_half_weights_stay_halves_and_level_four_times_each_tile(tmp_path):
    net, lines = Net(), []
    net("MatMul", net.input(9, 256), weights := net.normal(256, 64))
    Job(on_log=lines.append).run(lambda: net.check("opencl:half", 1e-3, level=4))
    assert "Timed 5 tiles on each of 1 kernels." in lines
    assert in_worker("weight_bytes", net.model(), tmp_path, "opencl:half") < 0.6 * weights.nbytes
