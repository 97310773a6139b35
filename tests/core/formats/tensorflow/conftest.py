import pytest

from tests.core.formats.tensorflow.files import make


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The folder of a TensorFlow 1 training run, and some of its tensors for one input."""
    folder = tmp_path_factory.mktemp("trained")
    return folder, make("training_run", folder)


@pytest.fixture(scope="session")
def odd(tmp_path_factory):
    folder = tmp_path_factory.mktemp("odd")
    make("odd_graphs", folder)
    return folder
