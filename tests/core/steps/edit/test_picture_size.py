"""Changing the picture size. The truth is the same network, written out or exported at the new size."""

import itertools
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from studio.core import ConvertOptions, convert
from studio.core.backends.static_shapes import fix_shapes
from studio.core.data import Preprocessing, preprocessing_of, set_preprocessing
from studio.core.jobs import StudioError
from studio.core.model import InputShape, open_model, save_model
from studio.core.steps.edit import AddOutput, SetInputShapes
from studio.core.tasks import record_task, task_of
from tests.core.formats.tflite import nets as tflite
from tests.core.steps.edit.models import edited, outputs
from tests.support import parse_model, random_array, run_onnx

CHANNELS = 8  # as large as some maps are high and wide


class Network:
    """Writes a network as an exporter does at one size: with that size in its constants."""

    def __init__(self, height, width, batch=1):
        self.size, self.batch, self.lines, self.constants = (height, width), batch, [], {}
        self.map = self.op("Conv<strides=[2,2]>", "x", random_array(CHANNELS, 3, 2, 2))
        self.height, self.width = height // 2, width // 2

    def op(self, operator, *inputs):
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.lines.append(f"[n{len(self.lines)}] v{len(self.lines)} = {operator}({', '.join(names)})")
        return f"v{len(self.lines) - 1}"

    def constant(self, value):
        self.constants[name := f"c{len(self.constants)}"] = value
        return name

    def reshape(self, value, *shape):
        return self.op("Reshape", value, [self.batch, *shape])

    def as_map(self, value):
        return self.reshape(value, CHANNELS, self.height, self.width)

    def model(self, result=None, rank=4):
        shape = ",".join(map(str, (self.batch, 3, *self.size)))
        body = "\n".join([*self.lines, f"y = Identity({result or self.map})"])
        return parse_model(f"g (float[{shape}] x) => (float[{','.join('?' * rank)}] y) {{ {body} }}", **self.constants)


def shuffle(net):
    groups = net.reshape(net.map, 2, -1, net.height, net.width)
    return net.as_map(net.op("Transpose<perm=[0,2,1,3,4]>", groups))


def attention(net):
    heads = net.reshape(net.map, 2, CHANNELS // 2, net.height * net.width)
    scores = net.op("Softmax", net.op("MatMul", net.op("Transpose<perm=[0,1,3,2]>", heads), heads))
    return net.as_map(net.op("MatMul", heads, scores))


def windows(net):
    cut = net.reshape(net.map, CHANNELS, net.height // 2, 2, net.width // 2, 2)
    rows = net.reshape(net.op("Transpose<perm=[0,1,2,4,3,5]>", cut), CHANNELS * net.height * net.width // 4, 4)
    mixed = net.reshape(net.op("MatMul", rows, random_array(4, 4)), CHANNELS, net.height // 2, net.width // 2, 2, 2)
    return net.as_map(net.op("Transpose<perm=[0,1,2,4,3,5]>", mixed))


def sideways(net):
    turned = net.reshape(net.op("Transpose<perm=[0,3,2,1]>", net.map), net.width * net.height, CHANNELS)
    mixed = net.reshape(net.op("MatMul", turned, random_array(CHANNELS, CHANNELS)), net.width, net.height, CHANNELS)
    return net.op("Transpose<perm=[0,3,2,1]>", mixed)


def down_and_up(net):
    small = net.op("MaxPool<kernel_shape=[2,2], strides=[2,2]>", net.map)
    large = net.op('Resize<mode="linear">', small, "", "", [net.batch, CHANNELS, net.height, net.width])
    return net.op("Add", net.map, large)


def context(net):
    pooled = net.op(f"AveragePool<kernel_shape=[{net.height},{net.width}]>", net.map)
    return net.op("Add", net.map, net.op("Expand", pooled, [1, CHANNELS, net.height, net.width]))


def mean_as_sum(net):
    mean = net.op("Div", net.op("ReduceSum", net.map, [2, 3]), np.float32(net.height * net.width))
    return net.op("Sub", net.map, mean)


def roll(net):
    rest, first = net.op("Slice", net.map, [1], [net.width], [3]), net.op("Slice", net.map, [0], [1], [3])
    return net.op("Concat<axis=3>", rest, first)


def halves(net):
    net.lines.append(f"top{len(net.lines)}, bottom{len(net.lines)} = Split<axis=2>")
    net.lines[-1] += f"({net.map}, {net.constant([net.height // 2] * 2)})"
    return net.op("Concat<axis=2>", f"bottom{len(net.lines) - 1}", f"top{len(net.lines) - 1}")


BLOCKS = [shuffle, attention, windows, sideways, down_and_up, context, mean_as_sum, roll, halves]


def levels_of(net):
    """Two maps, with their heights, widths and strides."""
    coarse = net.op("Conv<strides=[2,2]>", net.map, random_array(CHANNELS, CHANNELS, 2, 2))
    return [(net.map, net.height, net.width, 2), (coarse, net.height // 2, net.width // 2, 4)]


def cells(height, width):
    return np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1).astype("f4")


def no_head(net):
    return net.model()


def anchor_head(net):
    """As YOLOv5 decodes."""
    rows = []
    for value, height, width, stride in levels_of(net):
        raw = net.op("Transpose<perm=[0,1,3,4,2]>", net.reshape(value, 4, 2, height, width))
        anchors = np.broadcast_to(np.arange(8, dtype="f4").reshape(4, 1, 1, 2) + stride, (1, 4, height, width, 2))
        grid = np.broadcast_to(cells(height, width) - 0.5, anchors.shape)
        rows.append(net.reshape(net.op("Add", net.op("Mul", raw, anchors), grid), 4 * height * width, 2))
    return net.model(net.op("Concat<axis=1>", *rows), 3)


def point_head(net):
    """As YOLOv8 decodes, and then gives boxes as shares of the picture."""
    levels = levels_of(net)
    joined = net.op("Concat<axis=2>", *(net.reshape(value, CHANNELS, -1) for value, *_ in levels))
    points = np.concatenate([cells(height, width).reshape(-1, 2) + 0.5 for _, height, width, _ in levels])
    strides = np.concatenate([np.full(height * width, stride, "f4") for _, height, width, stride in levels])
    boxes = net.op("Mul", net.op("Add", net.reshape(joined, 4, 2, len(points)), points.T), strides[None])
    return net.model(net.op("Div", boxes, np.array(net.size[::-1], "f4").reshape(2, 1)))


def priors(size, maps, sides):
    """Centres and sizes as shares of the picture, as UltraFace and SSD have them."""
    rows = [
        ((x + 0.5) / width, (y + 0.5) / height, side / size[1], side / size[0])
        for (height, width), own in zip(maps, sides, strict=True)
        for y, x, side in itertools.product(range(height), range(width), own)
    ]
    return np.array(rows, "f4").clip(0, 1)[None]


def prior_head(net):
    levels = levels_of(net)
    flat = [net.op("Flatten", net.op("Transpose<perm=[0,2,3,1]>", value)) for value, *_ in levels]
    raw = net.reshape(net.op("Concat<axis=1>", *flat), -1, 2)
    table = priors(net.size, [level[1:3] for level in levels], [(1, 2, 3, 4), (5, 6, 7, 8)])
    return net.model(net.op("Add", net.op("Mul", raw, table[..., 2:]), table[..., :2]), 3)


def written(blocks, head, size, batch=1):
    net = Network(*size, batch)
    for block in blocks:
        net.map = block(net)
    return head(net)


def resized(model, *shape, name="x"):
    return edited(model, SetInputShapes(inputs=[f"{name}={'x'.join(map(str, shape))}"]))


SIZES = st.tuples(*[st.sampled_from([12, 16, 24, 32])] * 2)


@settings(max_examples=40, derandomize=True)
@given(
    st.lists(st.sampled_from(BLOCKS), max_size=4),
    st.sampled_from([no_head, anchor_head, point_head, prior_head]),
    SIZES,
    SIZES,
    st.sampled_from([1, 2]),
)
def test_any_network_becomes_the_one_that_is_written_at_the_new_size(blocks, head, old, new, batch):
    picture = random_array(batch, 3, *new)
    got = outputs(resized(written(blocks, head, old), batch, 3, *new), x=picture)["y"]
    np.testing.assert_allclose(got, run_onnx(written(blocks, head, new, batch), {"x": picture})["y"], 1e-5, 1e-5)


@pytest.mark.parametrize("head", [anchor_head, point_head, prior_head])
def test_a_size_with_as_many_pixels_gets_new_grids_too(head):
    picture = random_array(1, 3, 32, 16)
    got = outputs(resized(written([attention], head, (16, 32)), 1, 3, 32, 16), x=picture)["y"]
    np.testing.assert_allclose(got, run_onnx(written([attention], head, (32, 16)), {"x": picture})["y"], 1e-5)


def test_an_open_batch_stays_open():
    model = parse_model(
        """g (float[N,3,8,8] x) => (float[N,3,64] y) {
            batch = Shape<end=1>(x)
            target = Concat<axis=0>(batch, rest)
            y = Reshape(x, target)
        }""",
        rest=[3, 64],
    )
    picture = random_array(5, 3, 4, 6)
    np.testing.assert_array_equal(outputs(resized(model, "N", 3, 4, 6), x=picture)["y"], picture.reshape(5, 3, 24))


def test_channels_last():
    model = parse_model("g (float[1,8,8,3] x) => (float[1,8,24] y) { y = Reshape(x, s) }", s=[1, 8, 24])
    assert outputs(resized(model, 1, 6, 10, 3), x=random_array(1, 6, 10, 3))["y"].shape == (1, 6, 30)


def test_what_pytorch_exports_gives_what_pytorch_gives_at_the_new_size(tmp_path):
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional

    class Mixed(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.stem, self.norm = torch.nn.Conv2d(3, 8, 4, 4), torch.nn.GroupNorm(2, 8)
            self.attention, self.unpadded = torch.nn.MultiheadAttention(8, 2), torch.nn.Conv2d(8, 8, 3)

        def forward(self, x):
            x = self.norm(self.stem(x))
            size = [int(side) for side in x.shape[2:]]
            x = x + sum(functional.interpolate(functional.adaptive_avg_pool2d(x, n), size) for n in (1, 2, 4))
            tokens = x.flatten(2).permute(2, 0, 1)
            x = self.attention(tokens, tokens, tokens)[0].permute(1, 2, 0).reshape(1, 8, *size)
            x = self.unpadded(x) + x[:, :, 1 : size[0] - 1, 1 : size[1] - 1]
            rows = x.flatten(2).transpose(1, 2).clone()
            rows[..., :2] = rows[..., :2] + torch.from_numpy(cells(size[0] - 2, size[1] - 2)).reshape(1, -1, 2)
            return rows

    torch.manual_seed(0)
    network, picture = Mixed().eval(), random_array(1, 3, 48, 80)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network, (torch.zeros(1, 3, 32, 32),), tmp_path / "m.onnx", input_names=["x"], dynamo=False)
    (got,) = outputs(resized(open_model(tmp_path / "m.onnx"), *picture.shape), x=picture).values()
    np.testing.assert_allclose(got, network(torch.from_numpy(picture)).detach().numpy(), atol=1e-4)


def test_yolov5_decodes_its_own_raw_heads(corpus):
    model = resized(open_model(corpus / "vision" / "yolov5n.onnx"), 1, 3, 320, 416, name="images")
    heads = [node.outputs[0].name for node in model.graph if node.op_type == "Conv"][-3:]
    model = edited(model, *(AddOutput(value=name) for name in heads))
    decoded, *raw = outputs(model, images=np.abs(random_array(1, 3, 320, 416)) % 1).values()
    anchors = [[10, 13, 16, 30, 33, 23], [30, 61, 62, 45, 59, 119], [116, 90, 156, 198, 373, 326]]
    rows = []
    for head, stride, sizes in zip(raw, (8, 16, 32), anchors, strict=True):
        y = 1 / (1 + np.exp(-head.reshape(3, 85, *head.shape[2:]).transpose(0, 2, 3, 1)))
        y[..., :2] = (y[..., :2] * 2 - 0.5 + cells(*head.shape[2:])) * stride
        y[..., 2:4] = (y[..., 2:4] * 2) ** 2 * np.reshape(sizes, (3, 1, 1, 2))
        rows.append(y.reshape(-1, 85))
    np.testing.assert_allclose(decoded[0], np.concatenate(rows), 1e-4, 1e-3)


def test_ultrafaces_priors_are_those_of_its_larger_version(corpus):
    model = open_model(corpus / "onnx" / "ultraface_rfb320" / "version-RFB-320.onnx")
    model = resized(model, 1, 3, 480, 640, name="input")
    sides = [(10, 16, 24), (32, 48), (64, 96), (128, 192, 256)]
    wanted = priors((480, 640), [(60, 80), (30, 40), (15, 20), (8, 10)], sides)
    tables = [value.const_value.numpy() for value in model.graph.initializers.values()]
    for half in (wanted[..., :2], wanted[..., 2:]):
        assert any(np.array_equal(half, table) for table in tables)
    assert outputs(model, input=random_array(1, 3, 480, 640))["boxes"].shape == (1, 17640, 4)


def dense_head(net):
    pixels = net.op("Flatten", net.map)
    return net.model(net.op("MatMul", pixels, random_array(CHANNELS * net.height * net.width, 2)), 2)


def dense_convolution_head(net):
    return net.model(net.op("Flatten", net.op("Conv", net.map, random_array(5, CHANNELS, net.height, net.width))), 2)


def learned_positions(net):
    return net.op("Add", net.map, random_array(1, CHANNELS, net.height, net.width))


def almost_a_grid(net):
    grid = cells(net.height, net.width)[..., 0]
    grid[-1, -1] += 2**-10
    return net.op("Add", net.map, grid)


@pytest.mark.parametrize(
    ("blocks", "head", "size", "said"),
    [
        ([], dense_head, (32, 16), "MatMul “n2” is a dense layer.*its own size, 16×32"),
        ([], dense_convolution_head, (32, 32), "one answer for the whole picture.*its own size"),
        ([learned_positions], no_head, (32, 32), "Add “n1”.*learned position embeddings.*its own size, 16×32"),
        ([almost_a_grid], no_head, (32, 32), "Add “n1”.*no rule"),
        ([windows], no_head, (22, 32), "Reshape “n1” would have to divide 11 by 2.*works is 24×32"),
        ([shuffle], no_head, ("height", "width"), "cannot be left open: Reshape “n1”"),
        ([], no_head, (1, 1), "Conv “n0” would have too few rows.*works is 2×2"),
        ([], no_head, (64000, 64000), "too large"),
    ],
)
def test_what_cannot_be_adapted_is_refused_by_its_node(blocks, head, size, said):
    with pytest.raises(StudioError, match=said):
        resized(written(blocks, head, (16, 32)), 1, 3, *size)


def test_a_map_of_one_window_is_refused():
    with pytest.raises(StudioError, match="one window"):
        resized(written([windows], no_head, (4, 4)), 1, 3, 8, 8)


@pytest.mark.parametrize("declared", ["16,16", "H,W"])
def test_a_size_that_the_strides_do_not_divide_is_refused_with_one_that_works(declared):
    model = parse_model(
        f"""g (float[1,3,{declared}] x) => (float[1,3,?,?] y) {{
            small = MaxPool<kernel_shape=[8,8], strides=[8,8]>(x)
            large = Resize(small, , scales)
            [skip] y = Add(x, large)
        }}""",
        scales=np.array([1, 1, 8, 8], "f4"),
    )
    with pytest.raises(StudioError, match=r"Add “skip”.*works is 24×48"):
        resized(model, 1, 3, 26, 47)
    assert outputs(resized(model, 1, 3, 24, 48), x=random_array(1, 3, 24, 48))["y"].shape == (1, 3, 24, 48)


def test_a_size_that_only_running_shows_to_be_wrong_is_refused():
    model = parse_model(
        """g (float[1,3,4,4] x) => (float[1,48] y) {
            y = If(yes) <then_branch = a () => (float[1,48] p) { p = Reshape(x, s) },
                         else_branch = b () => (float[1,48] q) { q = Reshape(x, s) }>
        }""",
        yes=True,
        s=[1, 48],
    )
    with pytest.raises(StudioError, match="does not run at that size"):
        resized(model, 1, 3, 8, 8)


def test_the_records_stay_true(corpus):
    model = open_model(corpus / "vision" / "yolov5n.onnx")
    model.metadata_props["imgsz"] = "[640, 640]"
    before = record_task(model)
    set_preprocessing(model, record := Preprocessing(size=(640, 640), letterbox="centre"))
    model = resized(model, 1, 3, 96, 128, name="images")
    assert preprocessing_of(model) == record.replace(size=(96, 128))
    assert model.metadata_props["imgsz"] == "[96, 128]"
    assert task_of(model) == before


def test_convert_takes_the_new_size_and_calls_the_model_edited(tmp_path, studio_command):
    source = save_model(written([shuffle], anchor_head, (16, 16)), tmp_path / "m.onnx")[0]
    outcome = convert(ConvertOptions(source=source, out=tmp_path / "new.onnx", input_shapes=["x=1x3x24x32"]))
    assert outcome.verdict.kind == "edited"
    assert open_model(tmp_path / "new.onnx").graph.outputs[0].shape == [1, 4 * (12 * 16 + 6 * 8), 2]
    studio_command("convert", source, "-o", tmp_path / "bad.onnx", "--input", "x=1x3x1x1", status=2)
    assert not (tmp_path / "bad.onnx").exists()


def test_convert_writes_nothing_when_another_size_breaks_the_model(tmp_path):
    model = parse_model("g (float[1,6] x) => (float[1,2,3] y) { y = Reshape(x, s) }", s=[1, 2, 3])
    source = save_model(model, tmp_path / "m.onnx")[0]
    with pytest.raises(StudioError, match="does not run"):
        convert(ConvertOptions(source=source, out=tmp_path / "new.onnx", input_shapes=["x=1x8"], keep=True))
    assert not (tmp_path / "new.onnx").exists()


def test_a_build_is_prepared_at_the_new_size():
    model, picture = written([shuffle], point_head, (16, 16)), random_array(1, 3, 24, 32)
    fix_shapes(model, [InputShape("x", picture.shape)])
    wanted = run_onnx(written([shuffle], point_head, (24, 32)), {"x": picture})["y"]
    np.testing.assert_allclose(outputs(model, x=picture)["y"], wanted, 1e-5)


@pytest.mark.parametrize(("old", "fitting", "other"), [(8, 12, 11), (9, 13, 12)])
def test_padding_that_tensorflow_would_change_is_refused(tmp_path, old, fitting, other):
    def saved(size):
        net = tflite.Net()
        net.conv(net.add(tflite.fed(1, size, size, 3), "x"), 3, 4, stride=2)
        return net, net.save(tmp_path / f"{size}.tflite")

    model, (net, path) = tflite.converted(saved(old)[1]), saved(fitting)
    with pytest.raises(StudioError, match=r"padded otherwise.*A size near it that works"):
        edited(model, SetInputShapes(inputs=[f"x=1x{other}x{other}x3"]))
    got = run_onnx(edited(model, SetInputShapes(inputs=[f"x=1x{fitting}x{fitting}x3"])), net.feeds)
    np.testing.assert_allclose(*got.values(), *net.run_in_litert(path).values(), atol=1e-5)
