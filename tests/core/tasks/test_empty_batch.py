import numpy as np

from studio.core.data import Sample
from studio.core.data.task_spec import TaskSpec, set_task
from studio.core.runtime import OnnxEngine
from studio.core.tasks import Predictor
from studio.core.tasks.numbers import Tensors
from tests.support import parse_model


def test_an_empty_batch_has_no_answer():
    model = parse_model("g (float[N,4] x) => (float[N,4] y) { y = LogSoftmax(x) }")
    set_task(model, TaskSpec(kind="classification", evidence="the test"))
    sample = Sample("empty", {"x": np.zeros((0, 4), "f4")})
    with OnnxEngine(model, "the model") as engine:
        assert isinstance(Predictor(engine).predict(engine.run(sample.feeds), sample), Tensors)


def test_an_output_whose_last_axis_is_empty_is_no_transcript():
    model = parse_model("g (float[1,4,0] x) => (float[1,4,0] y) { y = Relu(x) }")
    sample = Sample("empty", {"x": np.zeros((1, 4, 0), "f4")})
    with OnnxEngine(model, "the model") as engine:
        assert isinstance(Predictor(engine).predict(engine.run(sample.feeds), sample), Tensors)
