import subprocess
import sys

import pytest

from studio.core.jobs.extras import TRANSFORMERS


def test_the_probe_imports_transformers_offline(monkeypatch):
    """The setting is read once, on import, and a worker may convert a model after it was probed."""
    if not TRANSFORMERS.is_installed():
        pytest.skip("transformers is not installed")
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    script = """
from studio.core.formats import probes
probes.transformers()
from huggingface_hub.constants import HF_HUB_OFFLINE
assert HF_HUB_OFFLINE
"""
    subprocess.run([sys.executable, "-c", script], check=True)
