import re
from pathlib import Path

import pytest

import studio.core
from installer.tools import make_reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_the_reference_is_current():
    assert make_reference.PAGE.read_text("utf-8") == make_reference.reference(), "run installer/tools/make_reference.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.S)
    for name, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_contents_list_every_page():
    listed = re.findall(r"^\| \[.+?\]\((.+?\.md)\)", (ROOT / "docs" / "README.md").read_text("utf-8"), re.M)
    assert {ROOT / "docs" / name for name in [*listed, "README.md"]} == set(PAGES[1:])


def test_the_python_page_names_all_of_the_api():
    page = (ROOT / "docs" / "python.md").read_text("utf-8")
    assert [name for name in studio.core.__all__ if f"`{name}" not in page or not getattr(studio.core, name)] == []
