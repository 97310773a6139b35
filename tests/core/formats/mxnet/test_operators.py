"""Each operator by itself, against what MXNet 1.9.1 answered."""

import numpy as np
import pytest

from tests.core.formats.mxnet.cases import CASES
from tests.core.formats.mxnet.record_answers import ANSWERS
from tests.core.formats.mxnet.symbols import read
from tests.support import run_onnx


@pytest.fixture(scope="module")
def answers():
    return dict(np.load(ANSWERS))


@pytest.mark.parametrize("name", CASES)
def test_operator_gives_the_answer_of_mxnet(name, answers, tmp_path):
    case, path = CASES[name], CASES[name].write(tmp_path)
    for opset in (11, 17):
        model = read(path, opset=opset).model
        feeds = {value.name: case.feeds[value.name] for value in model.graph.inputs}
        outputs = list(run_onnx(model, feeds).values())
        assert len(outputs) == case.outputs
        for index, got in enumerate(outputs):
            np.testing.assert_allclose(got, answers[f"{name}:{index}"], rtol=1e-4, atol=2e-5, strict=True)
