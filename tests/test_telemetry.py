"""No engine reports on its users."""

import os
import subprocess
import sys

from studio.core.jobs import RESOURCES


def test_onnx_runtime_starts_with_its_telemetry_off(tmp_path):
    """With it on, ONNX Runtime keeps an identifier of the computer, and its unsent events, in a folder Microsoft."""
    script = "import os, studio; assert os.environ['ORT_DISABLE_TELEMETRY'] == '1'; import onnxruntime.datasets as d; "
    script += "import onnxruntime; onnxruntime.InferenceSession(d.get_example('sigmoid.onnx'))"
    env = {name: value for name, value in os.environ.items() if name not in ("ORT_DISABLE_TELEMETRY", "XDG_CACHE_HOME")}
    subprocess.run([sys.executable, "-c", script], cwd=RESOURCES.parent, env=env | {"HOME": str(tmp_path)}, check=True)
    assert not list(tmp_path.rglob("Microsoft"))
