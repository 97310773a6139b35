import pytest

from studio.core import ConvertOptions, StudioError, convert
from studio.core.formats.pytorch.scripts import list_factories, split_script
from tests.core.formats.pytorch.files import NETS

SMALL = NETS.read_text()


def converted(saved, script, name="Small"):
    return convert(ConvertOptions(source=saved[0] / "plain.pt", arch=f"{script}:{name}", input_shapes=["x=1x3x8x8"]))


def test_listing_runs_nothing_and_switches_downloads_off(tmp_path):
    (tmp_path / "model.py").write_text(
        "raise SystemExit\n"
        "class Part(nn.Module):\n    def __init__(self, width): ...\n"
        "class Net(nn.Module):\n    def __init__(self, depth, *, act=nn.ReLU): self.part = Part(1)\n"
        "class Wide(Net): ...\n"
        "def conv(width): return nn.Conv2d(width, width, 1)\n"
        "def log(text): print(text)\n"
        "def net50(num_classes=1000, pretrained='imagenet', **more): return Net(50)\n"
    )
    found = {one.name: [(a.name, a.default) for a in one.arguments] for one in list_factories(tmp_path / "model.py")}
    assert list(found) == ["net50", "Wide", "Part", "Net", "conv"]
    assert found["net50"] == [("num_classes", "1000"), ("pretrained", "None")]
    assert found["Wide"] == [("depth", None), ("act", "nn.ReLU")]


@pytest.mark.parametrize("typed", ["C:/nets/a.py:Net", ' "C:/nets/a.py" : Net', "C:/nets/a.PY:Net"])
def test_a_drive_letter_is_not_taken_for_the_callable(typed):
    path, name = split_script(typed)
    assert (path.name.lower(), name) == ("a.py", "Net")


@pytest.mark.parametrize(
    "imports",
    [
        "from layers import Small",
        "from .layers import Small",
        "from ..shared.layers import Small",
        "from project.shared.layers import Small",
    ],
)
def test_imports_of_neighbouring_files_work(saved, tmp_path, imports):
    for folder in ("models", "shared"):
        (tmp_path / "project" / folder).mkdir(parents=True)
        (tmp_path / "project" / folder / "layers.py").write_text(SMALL)
    script = tmp_path / "project" / "models" / "nets.py"
    script.write_text(imports)
    assert converted(saved, script).verdict.kind == "same"


def test_a_missing_package_is_named_and_a_corrected_neighbour_is_read_again(saved, tmp_path):
    (tmp_path / "nets.py").write_text("from layers import Small")
    (tmp_path / "layers.py").write_text("import no_such_package.ops")
    with pytest.raises(StudioError, match="needs the Python package 'no_such_package'"):
        converted(saved, tmp_path / "nets.py")
    (tmp_path / "layers.py").write_text("def Small():\n    return 1 / 0")
    with pytest.raises(StudioError, match=r"layers.py, line 2.*ZeroDivisionError"):
        converted(saved, tmp_path / "nets.py")
    (tmp_path / "layers.py").write_bytes(b"\xef\xbb\xbf" + SMALL.replace("\n", "\r\n").encode())
    assert converted(saved, tmp_path / "nets.py").verdict.kind == "same"


def test_an_unknown_callable_lists_the_known_ones(saved):
    with pytest.raises(StudioError, match=r"no class or function called 'Large'.*Small"):
        converted(saved, NETS, "Large")
