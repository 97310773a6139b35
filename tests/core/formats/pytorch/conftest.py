import pytest

from tests.core.formats.pytorch.files import make


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """A folder with one network's weights saved in every way, and those weights."""
    folder = tmp_path_factory.mktemp("checkpoints")
    return folder, make("save_every_way", folder)
