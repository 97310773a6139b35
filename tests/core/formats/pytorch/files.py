"""PyTorch files for tests, made in the PyTorch worker."""

from pathlib import Path

from studio.core.jobs import RESOURCES, call_in_worker

NETS = Path(__file__).with_name("nets.py")
SAMPLE = RESOURCES / "sample" / "model_best.pth.tar"
PICTURES = RESOURCES / "sample" / "pictures"


def make(function, *arguments, **keywords):
    return call_in_worker("PyTorch", f"tests.core.formats.pytorch.makers:{function}", *arguments, **keywords)


def make_detector(function, *arguments, **keywords):
    worker = "Ultralytics" if "ultralytics" in function else "PyTorch"
    return call_in_worker(worker, f"tests.core.formats.pytorch.detector_makers:{function}", *arguments, **keywords)


def train(path, **arguments):
    call_in_worker("PyTorch", "tests.core.formats.pytorch.training:save_trained", path, **arguments)
    return path
