"""A project opens in every later release. Each folder of projects/ has one version of the format, and never changes."""

import shutil
from pathlib import Path

import pytest

from studio.core import Project, ProjectOptions, run_project
from studio.core.project.recipe_entries import EntryReader
from studio.core.workflows.project.making import Maker
from studio.core.workflows.tune import TuneSettings
from tests.core.project.colours import top1


@pytest.fixture(params=sorted(Path(__file__).parent.glob("projects/*")), ids=lambda folder: folder.name)
def path(request, tmp_path, monkeypatch):
    monkeypatch.setenv("MODEL_STUDIO_HOME", str(tmp_path / "home"))
    return shutil.copytree(request.param, tmp_path / "stored") / "net.project.json"


def test_its_variants_and_their_scores_are_current(path):
    rows = run_project(ProjectOptions(project=path)).rows
    assert [row.variant.workflow for row in rows] == ["read", "steps", "steps", "convert", "build"]
    assert not any(row.stale.variant or row.stale.accuracy for row in rows)
    assert "recommended" in rows[1].status and "shipped" in rows[4].status


def test_its_recipes_are_still_understood(path):
    maker = Maker(project := Project.open(path))
    export, build = (maker.job_of(each).options_for(path) for each in project.contents.variants[3:])
    assert (export.to, export.quant_bit, build.board) == ("tflite", "half", "nano-33-ble")
    assert (
        TuneSettings(**EntryReader(path.parent).values(TuneSettings, project.contents.search.options)).max_mb == 0.015
    )


def test_the_recommended_model_is_made_again_with_its_recorded_score(path):
    result = run_project(ProjectOptions(project=path, ship=path.with_name("out")))
    assert top1(result.files[0], list(path.parent.glob("photos/*/*"))) == result.rows[1].variant.overall.value
