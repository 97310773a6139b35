"""Rejects what a failed download or checkout leaves behind: empty files, Git LFS pointers and web pages."""

from pathlib import Path

from studio.core.jobs import StudioError


def read_head(path: Path, size: int = 4096) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def check_model_file(path: Path) -> None:
    if not path.exists():
        raise StudioError(f"{path} does not exist.", "Check the name and the folder.")
    if not path.is_file():
        raise StudioError(f"{path} is not a file.", "Choose the model's file.")
    head = read_head(path)
    if not head:
        raise StudioError(f"{path.name} is empty.", "Copy or download it again.")
    if head.startswith(b"version https://git-lfs"):
        raise StudioError(
            f"{path.name} is a Git LFS pointer: a note that stands in for the real file.",
            "Run `git lfs pull` in its folder, or use the download button on the file's web page.",
        )
    pages = (b"<!doctype", b"<html", *([] if path.suffix.lower() == ".xml" else [b"<?xml"]))
    if head.removeprefix(b"\xef\xbb\xbf").lstrip().lower().startswith(pages):
        raise StudioError(
            f"{path.name} is a web page, not a model.",
            "The download probably saved a sign-in or preview page. Use that page's own download button.",
        )
