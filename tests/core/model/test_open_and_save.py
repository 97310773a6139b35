import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from studio.core.jobs import StudioError
from studio.core.model import InputShape, StoredTensor, open_model, pack, save_model, store_array
from studio.core.model.io.tensors import all_tensors
from tests.support import random_array, run_onnx, small_cnn

X = {"x": random_array(1, 3, 16, 16)}


def weights(model):
    return [tensor.numpy().tobytes() for tensor in all_tensors(model)]


def nested_model():
    """Large tensors in every place that can hold one: raw and float_data initializers, a Constant, an If body."""
    big = [random_array(2048, seed=seed) for seed in range(4)]
    result = helper.make_tensor_value_info("inner", 1, [2048])
    add = helper.make_node("Add", ["sum", "d"], ["inner"])
    body = helper.make_graph([add], "body", [], [result], [numpy_helper.from_array(big[3], "d")])
    nodes = [
        helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(big[2])),
        helper.make_node("Sum", ["a", "b", "c"], ["sum"]),
        helper.make_node("If", ["flag"], ["y"], then_branch=body, else_branch=body),
    ]
    initializers = [numpy_helper.from_array(big[0], "a"), helper.make_tensor("b", 1, [2048], big[1].tolist())]
    ends = [helper.make_tensor_value_info("flag", 9, [])], [helper.make_tensor_value_info("y", 1, [2048])]
    graph = helper.make_graph(nodes, "g", *ends, initializers)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), sum(big)


@pytest.mark.parametrize("limit", [2**31, 1000], ids=["one file", "external data"])
def test_large_tensors_stay_on_disk_and_are_saved_whole(tmp_path, limit):
    proto, expected = nested_model()
    onnx.save(proto, tmp_path / "in.onnx")
    model = open_model(tmp_path / "in.onnx")
    assert all(isinstance(tensor, StoredTensor) for tensor in all_tensors(model))
    assert len(pack(model).proto) < 2000
    files = save_model(model, tmp_path / "sub" / "out.onnx", single_file_limit=limit)
    assert len(files) == (1 if limit > 1000 else 2)
    onnx.checker.check_model(files[0], full_check=True)
    np.testing.assert_allclose(run_onnx(files[0], {"flag": np.array(True)})["y"], expected, atol=1e-6)


@pytest.mark.parametrize("limit", [2**31, 1000], ids=["one file", "external data"])
def test_saving_over_the_source_keeps_every_open_model_whole(tmp_path, limit):
    path = tmp_path / "m.onnx"
    save_model(small_cnn(), path, single_file_limit=limit)
    original, changed = open_model(path), open_model(path)
    changed.graph.initializers["w2"].const_value = store_array(random_array(32, 16, 3, 3, seed=7))
    save_model(changed, path, single_file_limit=limit)
    assert weights(open_model(path)) == weights(changed) != weights(small_cnn())
    files = save_model(original, path, single_file_limit=limit)
    assert weights(open_model(path)) == weights(small_cnn())
    assert sorted(tmp_path.iterdir()) == sorted(files)


def test_a_refused_result_leaves_the_old_files(tmp_path):
    files = save_model(small_cnn(), tmp_path / "m.onnx", single_file_limit=1000)

    def refuse(written):
        assert run_onnx(written, X)
        raise StudioError("no")

    with pytest.raises(StudioError):
        save_model(small_cnn(), files[0], refuse, single_file_limit=1000)
    assert sorted(tmp_path.iterdir()) == sorted(files)
    assert weights(open_model(files[0])) == weights(small_cnn())


@pytest.mark.parametrize("way", ["dots", "absolute", "link"])
def test_weights_outside_the_models_folder_are_never_read(tmp_path, way):
    path, data = save_model(small_cnn(), tmp_path / "sub" / "m.onnx", single_file_limit=1000)
    outside = data.rename(tmp_path / "secret")
    (path.parent / "link").symlink_to(outside)
    proto = onnx.load(path, load_external_data=False)
    for tensor in proto.graph.initializer:
        for entry in tensor.external_data[:1]:
            entry.value = {"dots": "../secret", "absolute": str(outside), "link": "link"}[way]
    path.write_bytes(proto.SerializeToString())
    with pytest.raises(StudioError, match="outside the model's own folder"):
        open_model(path)


def test_working_files_go_when_nothing_points_into_them():
    tensor = store_array(random_array(4096))
    path = tensor.file.path
    assert path.exists()
    del tensor
    assert not path.exists()


@given(st.data())
def test_a_damaged_file_opens_or_is_refused_by_name(tmp_path, data):
    content = bytearray(nested_model()[0].SerializeToString())
    for _ in range(data.draw(st.integers(0, 4))):
        content[data.draw(st.integers(0, 120))] = data.draw(st.integers(0, 255))
    path = tmp_path / "broken.onnx"
    path.write_bytes(content[: data.draw(st.none() | st.integers(0, len(content)))])
    try:
        assert open_model(path).graph is not None
    except StudioError as error:
        assert "broken.onnx" in str(error)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x=1x3x224x224", InputShape("x", (1, 3, 224, 224))),
        ("input_1:0 = [1, 3]", InputShape("input_1:0", (1, 3))),
        ("ids=batchx128:INT64", InputShape("ids", ("batch", 128), "int64")),
        ("ids=1,max_length", InputShape("ids", (1, "max_length"))),
        ("x=-1X3×8", InputShape("x", ("batch", 3, 8))),
        ("keep=", InputShape("keep", ())),
        ("x", InputShape("x")),
    ],
)
def test_shapes_as_users_type_them(text, expected):
    assert InputShape.parse(text) == expected == InputShape.parse(str(expected))
