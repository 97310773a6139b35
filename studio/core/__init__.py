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
    "load": "tasks.sources",
    "Document": "tasks.document",
    "Outcome": "tasks.outcome",
    "InfoOptions": "tasks.info",
    "info": "tasks.info",
    "describe": "model.describe",
    "find_problems": "model.validate",
    "ConvertOptions": "tasks.convert",
    "convert": "tasks.convert",
    "ApplyOptions": "tasks.apply",
    "apply": "tasks.apply",
    "apply_to_folder": "tasks.apply",
    "Recipe": "tasks.recipe",
    "optimize": "tasks.optimize",
    "rewrites_for": "tasks.optimize",
    "QuantizeOptions": "tasks.quantize",
    "quantize": "tasks.quantize",
    "ExportFixedOptions": "tasks.export_fixed",
    "export_fixed": "tasks.export_fixed",
    "try_scales": "tasks.export_fixed",
    "CompareOptions": "tasks.compare",
    "compare_models": "tasks.compare",
    "RunOptions": "tasks.run",
    "run": "tasks.run",
    "ProfileOptions": "tasks.profile",
    "profile": "tasks.profile",
    "BuildOptions": "tasks.build",
    "build_libraries": "tasks.build",
    "BenchOptions": "tasks.bench",
    "bench": "tasks.bench",
    "doctor": "tasks.doctor",
}

__all__ = list(_API)


def __getattr__(name: str) -> Any:
    if name not in _API:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_API[name]}"), name)
