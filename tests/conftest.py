import os
import socket
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # tests may import it before the studio
_home = tempfile.TemporaryDirectory(prefix="model-studio-tests-", ignore_cleanup_errors=True)
os.environ["MODEL_STUDIO_HOME"] = _home.name
with socket.create_server(("127.0.0.1", 0)) as _unused:  # so that no test meets the developer's own phones
    os.environ.update(ANDROID_ADB_SERVER_HOST="127.0.0.1", ANDROID_ADB_SERVER_PORT=str(_unused.getsockname()[1]))
os.environ.update(ADB_MDNS="0", ADB_EMU="0", ADB_USB="0")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus"
NO_CORPUS = "the corpus is not beside this checkout"

pytest_plugins = ["pytester"]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI, with the corpus there, a test that needs it may not skip for any other reason."""
    report = yield
    if report.skipped and "corpus" in item.fixturenames and CORPUS.is_dir() and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"A test of the corpus must not skip. {report.longrepr[2]}"
    return report


def pytest_terminal_summary(terminalreporter):
    if count := sum(NO_CORPUS in report.longrepr[2] for report in terminalreporter.stats.get("skipped", [])):
        terminalreporter.write_line(f"{count} tests were skipped, because {NO_CORPUS}.", yellow=True)


@pytest.fixture(scope="session")
def corpus():
    """Public models with reference outputs. They are not part of the repository."""
    if not CORPUS.is_dir():
        pytest.skip(NO_CORPUS)
    return CORPUS


@pytest.fixture
def studio_command(capsys):
    """Runs `model-studio` in this process, and gives what it printed."""
    from studio.cli import main

    def run(*words, status=0):
        capsys.readouterr()
        got = main([str(word) for word in words])
        printed = capsys.readouterr()
        assert got == status, printed.err or printed.out
        return printed

    return run


@pytest.fixture(scope="session")
def mxnet_python():
    """MXNet needs an old NumPy, and so an environment of its own."""
    return os.environ.get("MODEL_STUDIO_MXNET_PYTHON") or pytest.skip("MODEL_STUDIO_MXNET_PYTHON is not set")


@pytest.fixture(scope="module")
def mxnet(mxnet_python):
    from studio.core.formats.mxnet.engines import mxnet_worker

    with mxnet_worker(Path(mxnet_python)) as worker:
        yield worker
