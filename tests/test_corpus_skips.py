"""A run never hides that the tests of the corpus did not run."""

import shutil
from pathlib import Path

import pytest


@pytest.fixture
def run_tests(pytester, monkeypatch):
    """Runs, with this suite's conftest.py, one test of the corpus that passes and one that skips."""
    monkeypatch.setenv("CI", "true")
    tests = pytester.path / "checkout" / "tests"
    tests.mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("conftest.py"), tests)
    (tests / "test_it.py").write_text(
        "import pytest\ndef test_passes(corpus): pass\ndef test_skips(corpus): pytest.skip('no TensorFlow')\n"
    )
    return lambda: pytester.runpytest_subprocess(tests, "-p", "no:pytest-qt")


def test_without_the_corpus_the_last_lines_count_the_skips(run_tests):
    result = run_tests()
    result.assert_outcomes(skipped=2)
    assert result.outlines[-2] == "2 tests were skipped, because the corpus is not beside this checkout."


def test_with_the_corpus_a_skip_fails(run_tests, pytester):
    (pytester.path / "shared" / "corpus").mkdir(parents=True)
    run_tests().assert_outcomes(passed=1, failed=1)
