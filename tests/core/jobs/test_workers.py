import gc
import subprocess
import sys
import threading
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import psutil
import pytest

from studio.core.formats import ReadOptions
from studio.core.jobs import Cancelled, Job, StudioError, WorkerFailure, call_in_worker, worker
from studio.core.model import TensorSpec
from tests.support import parse_model, random_array, run_onnx, small_cnn

WORK = "tests.core.jobs.work"


def echo(value):
    return call_in_worker("Test", f"{WORK}:echo", value)


def has_ended(pid):
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.02)
    return False


@pytest.mark.parametrize(
    "value",
    [None, "模型\n", 2**70, float("inf"), b"\0\n", (1, [2]), {(1, 2): {3}}, Path("/a b"), TensorSpec("x", (1, "n"))],
    ids=repr,
)
def test_values_cross_unchanged(value):
    assert echo(value) == value


@pytest.mark.parametrize(
    "array",
    [np.array(3.5), np.zeros((0, 2), "i1"), random_array(3, 4).T, np.array(["a", "bc"]), np.array(["a", b"b"], object),
     np.ones(3, ml_dtypes.bfloat16), np.array([True])],
)  # fmt: skip
def test_arrays_cross_unchanged(array):
    np.testing.assert_array_equal(echo(array), array, strict=True)


def test_options_remember_what_was_given():
    assert echo(ReadOptions(input_shapes=["x=1x2"])).given() == ReadOptions(input_shapes=["x=1x2"]).given()


def test_a_model_crosses_and_gives_the_same_results():
    feeds = {"x": random_array(1, 3, 16, 16)}
    np.testing.assert_array_equal(run_onnx(echo(small_cnn()), feeds)["logits"], run_onnx(small_cnn(), feeds)["logits"])


def test_progress_and_log_reach_the_job():
    stages, lines = [], []
    Job(lambda *stage: stages.append(stage), lines.append).run(call_in_worker, "Test", f"{WORK}:narrate")
    assert stages == [("Stage", 0.5)]
    assert "a line" in lines


def test_errors_keep_their_words_and_the_worker_lives_on():
    with worker("Test") as engine:
        with pytest.raises(StudioError, match=r"It cannot\. Do this\."):
            engine.call(f"{WORK}:refuse")
        with pytest.raises(WorkerFailure, match=r"Test reported: math domain error|expected a nonnegative") as raised:
            engine.call("math:sqrt", -1)
        assert "Traceback" in raised.value.details
        assert engine.call("math:sqrt", 4) == 2


def test_a_file_or_memory_error_in_a_worker_is_explained_and_the_worker_lives_on(tmp_path):
    with worker("Test") as engine:
        with pytest.raises(StudioError, match=r"absent.*Check the name and the folder"):
            engine.call("os:stat", tmp_path / "absent")
        with pytest.raises(StudioError, match="The computer ran out of memory"):
            engine.call(f"{WORK}:run_out_of_memory")
        assert engine.call("math:sqrt", 4) == 2


def test_a_crash_is_a_message():
    with pytest.raises(WorkerFailure, match="Test stopped unexpectedly"):
        call_in_worker("Test", f"{WORK}:crash")
    assert echo(1) == 1


def test_an_object_stays_in_the_worker_and_yields_one_item_at_a_time():
    with worker("Test") as engine:
        counter = engine.create(f"{WORK}:Counter", 5)
        items = counter.iterate("count")
        assert [next(items), next(items), counter.call("total")] == [1, 2, 2]
        assert list(items) == [3, 4, 5]


def test_a_worker_is_used_again_only_by_its_own_engine():
    pids = [call_in_worker(engine, "os:getpid") for engine in ("Test", "Other", "Test")]
    assert pids[0] == pids[2] != pids[1]


def test_cancel_ends_the_whole_tree():
    children = []

    def on_progress(stage, fraction):
        children.append(int(stage))
        threading.Thread(target=job.cancel).start()

    job = Job(on_progress)
    with pytest.raises(Cancelled):
        job.run(call_in_worker, "Test", f"{WORK}:hang_with_a_child")
    assert has_ended(children[0])


def test_a_worker_ends_when_its_parent_is_killed():
    script = f"""
from studio.core.jobs import Job, call_in_worker
Job(lambda pid, _: print(pid, flush=True)).run(call_in_worker, "Test", "{WORK}:hang_with_a_child")"""
    root = Path(__file__).parents[3]
    script = f"import sys; sys.path.append({str(root)!r}){script}"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        grandchild = int(parent.stdout.readline())
        child = psutil.Process(grandchild).ppid()
        parent.kill()
    assert has_ended(child)
    assert has_ended(grandchild)


def test_another_python_runs_a_script(tmp_path):
    (tmp_path / "script.py").write_text("def double(array):\n    return array * 2\n")
    with worker("Other Python", python=Path(sys.executable)) as engine:
        assert engine.call(f"{tmp_path / 'script.py'}:double", np.arange(3)).tolist() == [0, 2, 4]


def test_relative_paths_follow_the_callers_folder(tmp_path, monkeypatch):
    call_in_worker("Wanderer", "os:getcwd")
    monkeypatch.chdir(tmp_path)
    assert call_in_worker("Wanderer", "os:getcwd") == str(tmp_path)


class Holder:
    def hold(self, model):
        self._model = model

    def total(self):
        return float(self._model.graph.initializers["w"].const_value.numpy().sum())


def test_a_model_that_only_a_worker_still_has_keeps_its_weights():
    weights = random_array(512, 512)
    with worker("Test") as process:
        holder = process.create(f"{__name__}:Holder")
        holder.call("hold", parse_model("g (float[1,512] x) => (y) { y = MatMul(x, w) }", w=weights))
        gc.collect()
        assert holder.call("total") == weights.sum()


def test_the_worker_of_a_built_library_imports_no_onnx():
    code = "import sys, studio.core.devices.loaded_library; print([name for name in sys.modules if 'onnx' in name])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
