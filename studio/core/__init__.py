"""The headless core, and the public Python API. Each name is imported when it is first used."""

import importlib
from typing import Any

_API = {
    "Cancelled": "jobs",
    "Job": "jobs",
    "StudioError": "jobs",
    "open_model": "model",
    "save_model": "model",
    "Verdict": "compare",
    "step_named": "steps",
    "load": "formats.loading",
    "Document": "project.document",
    "Outcome": "backends.outcome",
    "InfoOptions": "workflows.info",
    "info": "workflows.info",
    "describe": "model.analysis.describe",
    "find_problems": "model.analysis.validate",
    "ConvertOptions": "workflows.convert",
    "convert": "workflows.convert",
    "ApplyOptions": "workflows.apply",
    "apply": "workflows.apply",
    "apply_to_folder": "workflows.apply",
    "Recipe": "project.recipe",
    "optimize": "workflows.optimize",
    "rewrites_for": "workflows.optimize",
    "QuantizeOptions": "workflows.quantize",
    "quantize": "workflows.quantize",
    "ExportFixedOptions": "workflows.export_fixed",
    "export_fixed": "workflows.export_fixed",
    "try_scales": "workflows.export_fixed",
    "CompareOptions": "workflows.compare",
    "compare_models": "workflows.compare",
    "EvaluateOptions": "workflows.evaluate",
    "evaluate": "workflows.evaluate",
    "RunOptions": "workflows.run",
    "run": "workflows.run",
    "ProfileOptions": "workflows.profile",
    "profile": "workflows.profile",
    "BuildOptions": "workflows.build",
    "build_libraries": "workflows.build",
    "TuneOptions": "workflows.tune",
    "tune": "workflows.tune",
    "Project": "project.project_file",
    "ProjectOptions": "workflows.project.workflow",
    "run_project": "workflows.project.workflow",
    "BenchOptions": "workflows.bench",
    "bench": "workflows.bench",
    "PageServer": "backends.library.web.server",
    "AddDeviceOptions": "workflows.devices",
    "add_device": "workflows.devices",
    "remove_device": "workflows.devices",
    "saved_devices": "devices.saved",
    "doctor": "workflows.doctor",
}

__all__ = list(_API)


def __getattr__(name: str) -> Any:
    if name not in _API:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_API[name]}"), name)
