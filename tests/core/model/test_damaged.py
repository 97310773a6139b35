"""A damaged file is shown or is refused in our words, quickly and in little memory."""

import os

import numpy as np
import pytest
from onnx import helper

from studio.core.jobs import StudioError, worker
from studio.core.model import copy_model, open_model
from studio.core.model.analysis.validate import find_problems, reporting_invalid_model
from studio.core.project.document import Document
from studio.core.steps.optimize.simplify import Simplify
from tests.core.model.odd_models import (
    ODD,
    model_of,
    node,
    point_outside,
    sparse_constant,
    with_every_part,
    with_weight,
)
from tests.core.model.test_open_and_save import nested_model
from tests.core.steps.edit.models import looping, saved_bytes
from tests.support import run_onnx, small_cnn

ROUNDS = int(os.environ.get("MODEL_STUDIO_FUZZ_ROUNDS", "1"))


def seeds():
    odd = ("branches", "function called twice", "map output", "sparse Constant", "missing external data")
    protos = [nested_model()[0], with_every_part(), *(ODD[name][0]() for name in odd)]
    return [saved_bytes(small_cnn()), saved_bytes(looping()), *(proto.SerializeToString() for proto in protos)]


@pytest.mark.timeout(120 * ROUNDS)
def test_seeded_mutations(tmp_path):
    with worker("Fuzzing", reuse=False) as process:
        counts, faults = process.call("tests.core.model.fuzzing:fuzz", seeds(), tmp_path, 500 * ROUNDS)
    assert not faults, "\n".join(faults)
    assert counts["refused"] > 50 and counts["accepted"] > 200


@pytest.mark.timeout(120 * ROUNDS)
def test_odd_values_in_each_field_of_the_schema(tmp_path):
    whole = with_every_part().SerializeToString()
    with worker("Fuzzing", reuse=False) as process:
        counts, faults = process.call("tests.core.model.fuzzing:sweep", whole, tmp_path, max(10 // ROUNDS, 1))
    assert not faults, "\n".join(faults)
    assert counts["refused"] > 10 and counts["accepted"] > 200


def opened(proto, folder):
    (folder / "odd.onnx").write_bytes(proto.SerializeToString())
    return open_model(folder / "odd.onnx")


def test_a_weight_without_data_is_not_taken_for_zeros(tmp_path):
    weight = opened(ODD["weight without data"][0](), tmp_path).graph.initializers["w"]
    with pytest.raises(StudioError, match="'w' are damaged"):
        weight.const_value.numpy()


def calling(callees):
    """Function number n calls those that `callees[n]` lists."""
    calls = [[node(f"f{other}", ["p"], [f"q{at}"], domain="d") for at, other in enumerate(each)] for each in callees]
    functions = [helper.make_function("d", f"f{n}", ["p"], ["q0"], body, []) for n, body in enumerate(calls)]
    return model_of([node("f0", ["x"], ["y"], domain="d")], functions=functions)


def sparse_from_a_file():
    model = sparse_constant()
    point_outside(model.graph.node[0].attribute[0].sparse_tensor.values)
    return model


def with_wrong_length(weight):
    point_outside(weight)
    weight.external_data.add(key="length", value="12")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: calling([[1], [0]]), "calls itself"),
        (lambda: calling([[n + 1] * 2 for n in range(60)]), "10,000,000 nodes"),
        (lambda: calling([[n + 1] for n in range(2000)]), "100 deep"),
        (sparse_from_a_file, "sparse tensor is incomplete"),
        (lambda: with_weight(with_wrong_length), "length of the external weights 'w'"),
    ],
)
def test_what_cannot_be_shown_is_refused(make, words, tmp_path):
    with pytest.raises(StudioError, match=words):
        opened(make(), tmp_path)


def test_a_step_that_trips_over_a_fault_names_it(tmp_path):
    nodes = [node("Constant", [], ["k"], "k", value=1.0), node("Add", ["x", "k"], ["y"])]
    model = opened(model_of(nodes), tmp_path)
    with (
        pytest.raises(StudioError, match="k: Its attribute “value” should be of type tensor"),
        reporting_invalid_model(model),
    ):
        Simplify().apply(model)


def test_a_classifier_that_ends_in_a_map_can_be_simplified(tmp_path):
    opened(ODD["map output"][0](), tmp_path)
    model = Document.open(tmp_path / "odd.onnx").apply(Simplify()).model
    assert run_onnx(model, {"x": np.array([[1, 2, 3, 4]], "f4")})["y"] == [{0: 1, 1: 2, 2: 3, 3: 4}]


def test_what_can_be_read_but_not_written_is_shown_and_goes_no_further(tmp_path):
    proto = ODD["missing output"][0]()
    proto.ir_version = 11
    proto.graph.node[0].device_configurations.add()
    model = opened(proto, tmp_path)
    assert any("Shapes could not be worked out" in problem.message for problem in find_problems(model))
    with pytest.raises(StudioError, match="too damaged"):
        copy_model(model)
