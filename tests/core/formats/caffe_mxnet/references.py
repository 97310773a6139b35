"""Holds a model of the corpus against its stored reference."""

import numpy as np

from studio.core.model import InputShape
from tests.support import stored_reference


def read_as_referenced(read, path):
    feeds, expected = stored_reference(path.parent)
    return read(path, input_shapes=[InputShape(name, x.shape) for name, x in feeds.items()]), feeds, expected


def assert_near(got, expected):
    """Within a thousandth of each output's largest value."""
    for name, wanted in expected.items():
        found = got[name]
        if name.startswith("detection_out"):
            found, wanted = _best_rows(found), _best_rows(wanted)
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-3 * np.abs(wanted).max(), err_msg=name, strict=True)


def _best_rows(detections):
    """Runtimes order and pad them differently."""
    rows = detections.reshape(-1, 7)
    return rows[np.argsort(-rows[:, 2], kind="stable")][:10]
