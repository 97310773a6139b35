"""Remakes what the tests know of real MXNet.

    python -m tests.core.formats.mxnet.record_answers PYTHON_WITH_MXNET

mxnet_answers.npz holds its outputs for each operator's case. symbols_mxnet_ran.json holds a digest of what we wrote for
each ONNX case, recorded only once MXNet has loaded those files and given ONNX Runtime's answers.
"""

import hashlib
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from studio.core.backends.mxnet.backend import MxnetBackend
from studio.core.backends.mxnet.exporter import MxnetExporter
from studio.core.formats.mxnet.engines import SCRIPT, mxnet_worker
from tests.core.formats.mxnet.cases import CASES
from tests.core.formats.mxnet.onnx_cases import ONNX_CASES
from tests.support import run_onnx

ANSWERS = Path(__file__).with_name("mxnet_answers.npz")
SYMBOLS = Path(__file__).with_name("symbols_mxnet_ran.json")


def write_as_mxnet(model, folder):
    return MxnetExporter(model).write(*MxnetBackend.files_for(Path(folder, "net")))


def digest(paths):
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]


def run_in_mxnet(mxnet, symbol, feeds):
    """Straight from the two files, with nothing of our reader's."""
    text, params = symbol.read_text(), symbol.with_name(symbol.name.replace("symbol.json", "0000.params"))
    heads = [tuple(head[:2]) for head in json.loads(text)["heads"]]
    return mxnet.create(f"{SCRIPT}:Runner", text, params).call("run", feeds, heads)


def assert_mxnet_agrees(mxnet, model, feeds, folder):
    paths = write_as_mxnet(model, folder)
    for got, expected in zip(run_in_mxnet(mxnet, paths[0], feeds), run_onnx(model, feeds).values(), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=2e-5, strict=True)
    return paths


if __name__ == "__main__":
    answers, digests = {}, {}
    with mxnet_worker(Path(sys.argv[1])) as mxnet, tempfile.TemporaryDirectory() as folder:
        for name, case in CASES.items():
            outputs = run_in_mxnet(mxnet, case.write(folder), case.feeds)
            answers.update({f"{name}:{index}": output for index, output in enumerate(outputs)})
        for name, case in ONNX_CASES.items():
            digests[name] = digest(assert_mxnet_agrees(mxnet, case.model(), case.feeds, folder))
    np.savez_compressed(ANSWERS, **answers)
    SYMBOLS.write_text(json.dumps(digests, indent=1) + "\n")
