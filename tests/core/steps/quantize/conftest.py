import pytest

from tests.core.steps.quantize.models import SHAPE
from tests.support import sample_folder


@pytest.fixture(scope="package")
def samples(tmp_path_factory):
    return str(sample_folder(tmp_path_factory.mktemp("samples"), SHAPE))
