import json
import subprocess
import sys
from pathlib import Path

import pytest

from studio.core.jobs import Cancelled, Job, StudioError
from studio.core.workflows import doctor as task


def broken():
    raise StudioError("The engine is broken.", details=f"line\nin {Path.home() / 'engine.py'}")


def test_every_engine_is_tried(studio_command, monkeypatch):
    monkeypatch.setattr(task.TENSORFLOW.__class__, "is_installed", lambda extra: False)  # they take long to import
    report = json.loads(studio_command("doctor", "--json").out)
    found = {finding["title"]: finding for finding in report["findings"]}
    assert report["healthy"] and [finding["state"] for finding in report["findings"][:6]] == ["ok"] * 6
    assert found["Building with TVM"]["sentence"].startswith("Same results")
    assert found["TensorFlow"]["state"] == "absent"


def test_a_failure_is_reported_with_versions_and_the_rest_is_still_tried(studio_command, monkeypatch):
    checks = [task.Check("First", ("numpy", "no-such-package"), broken), task.Check("Second", (), lambda: "Fine.")]
    monkeypatch.setattr(task, "_checks", lambda folder: checks)
    monkeypatch.setattr("studio.cli.commands.doctor._try_the_window", lambda: "Fine.")
    text = studio_command("doctor", status=1).out
    assert "FAILED   First: The engine is broken." in text and "no-such-package is missing" in text
    assert "ok       Second" in text and text.endswith("Not working: First.\n")
    assert "in ~/engine.py" in text.replace("\\", "/")


def test_cancelling_is_no_finding():
    job = Job()

    def cancelled():
        job.cancel()
        raise Cancelled

    with pytest.raises(Cancelled):
        job.run(task.doctor, [task.Check("Slow", (), cancelled)])


def test_workers_of_an_installed_copy_ignore_another_pythons_variables(monkeypatch):
    monkeypatch.setenv("PYTHONHOME", "/nowhere")
    code = "from studio.core.jobs import call_in_worker; print(call_in_worker('Test', 'builtins:abs', -3))"
    assert subprocess.check_output([sys.executable, "-I", "-c", code]).strip() == b"3"
