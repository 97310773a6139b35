"""The one function that turns evidence into a verdict."""

import pytest

from studio.core.compare.verdict import Evidence, decide

LOSSY = {"approximate": True, "within_rounding": False}
REAL = LOSSY | {"real_data": True}

CASES = [
    ("same", {}),
    ("same", {"approximate": True}),
    ("different", {"fault": True}),
    ("different", {"within_rounding": False}),
    ("not checked", {"within_rounding": False, "layers_verified": True}),
    ("not checked", {"blank": True}),
    ("not checked", {"unreached": True}),
    ("not checked", {"approximate": True, "blank": True}),
    ("close", REAL | {"answers_kept": True, "error": 0.4}),
    ("close", REAL | {"answers_kept": True, "error": None}),
    ("not checked", REAL | {"answers_kept": True, "error": 1.2}),
    ("different", REAL | {"answers_kept": True, "error": 0.01, "fault": True}),
    ("different", REAL | {"answers_kept": False, "error": 0.01}),
    ("not checked", REAL | {"answers_kept": False, "layers_verified": True}),
    ("not checked", REAL | {"blank": True, "error": 0.01}),
    ("close", REAL | {"error": 0.1}),
    ("different", REAL | {"error": 0.11}),
    ("close", REAL | {"answers_kept": True, "one_answer": True, "error": 0.05}),
    ("not checked", REAL | {"answers_kept": True, "one_answer": True, "error": 0.4}),
    ("close", LOSSY | {"error": 0.05}),
    ("not checked", LOSSY | {"error": 0.05, "unreached": True}),
    ("different", REAL | {"answers_kept": False, "unreached": True}),
    ("not checked", LOSSY | {"error": 0.5, "layers_verified": True}),
    ("not checked", LOSSY | {"error": 0.5, "far_off": True}),
    ("not checked", LOSSY | {"error": 3}),
    ("not checked", REAL | {"error": 0.5, "layers_verified": True}),
    ("not checked", LOSSY | {"error": 0.3, "own_noise": True}),
    ("not checked", LOSSY | {"error": 1.5, "far_off": True, "own_noise": True}),
    ("close", REAL | {"answers_kept": True, "error": 1.2, "layers_verified": True}),
    ("not checked", REAL | {"error": 0.3, "own_noise": True}),
    ("not checked", REAL | {"answers_kept": False, "own_noise": True}),
    ("not checked", LOSSY | {"error": None}),
    ("different", LOSSY | {"error": 3, "far_off": True}),
]


@pytest.mark.parametrize(("kind", "evidence"), CASES)
def test_the_verdict_follows_from_the_evidence(kind, evidence):
    assert decide(Evidence(**evidence))[0] == kind
