"""Remakes bvlc_answers.npz: what BVLC Caffe 1.0 gives for each case that it can run.

python -m tests.core.formats.caffe.record_answers PYTHON_WITH_CAFFE
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.core.formats.caffe.cases import BVLC_CASES

ANSWERS = Path(__file__).with_name("bvlc_answers.npz")
_IN_CAFFE = """
import caffe, glob, numpy as np, sys
answers = {}
for path in sorted(glob.glob("*.prototxt")):
    name = path[: -len(".prototxt")]
    net = caffe.Net(path, caffe.TEST, weights=name + ".caffemodel")
    for key, x in np.load(name + ".npz").items():
        net.blobs[key].data[...] = x
    net.forward()
    answers.update({name + ":" + top: net.blobs[top].data.copy() for top in net.outputs})
np.savez_compressed(sys.argv[1], **answers)
"""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name, case in BVLC_CASES.items():
            case.write(Path(folder), name)
            np.savez(Path(folder, f"{name}.npz"), **case.feeds)
        quiet = {**os.environ, "GLOG_minloglevel": "2"}
        subprocess.run([sys.argv[1], "-c", _IN_CAFFE, ANSWERS.resolve()], cwd=folder, env=quiet, check=True)
