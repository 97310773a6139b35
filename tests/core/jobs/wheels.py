"""An extra that is one tiny wheel, so that pip can install it with no network."""

import zipfile

from studio.core.jobs.extras import TENSORFLOW, Extra


def make_tensorflow_lack_a_part(folder, monkeypatch, requires=""):
    """Gives the folder of the wheel that supplies it."""
    folder.mkdir()
    with zipfile.ZipFile(folder / "little_part-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("little_part.py", "def answer():\n    return 42\n")
        wheel.writestr(
            "little_part-1.0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: little-part\nVersion: 1.0\n{requires}"
        )
        wheel.writestr("little_part-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("little_part-1.0.dist-info/RECORD", "")
    for field, value in {"modules": ("little_part",), "download_megabytes": 1, "disk_megabytes": 2}.items():
        monkeypatch.setitem(vars(TENSORFLOW), field, value)
    monkeypatch.setattr(Extra, "requirements", lambda _: ["little-part"])
    return folder
