"""Runs the Python file that the user picked, as if it were imported from its own project."""

import ast
import contextlib
import functools
import importlib
import importlib.machinery
import importlib.util
import inspect
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from studio.core.formats.pytorch.scripts import list_factories, no_download_value, parse_script
from studio.core.formats.pytorch.worker_messages import NetworkSpec
from studio.core.jobs import StudioError
from studio.core.jobs.errors import first_line
from studio.core.jobs.folders import extras_folder
from studio.core.jobs.python import python_argv

_MAX_ROOT_DEPTH = 5  # folders above the file
_ORIGINAL_PATH = list(sys.path)
_user_modules: set[str] = set()  # the top-level names that the last project brought


def literal(text: str, module: ModuleType | None = None) -> Any:
    """Parse a typed argument: a Python literal, a name that the file defines or imports, or else plain text."""
    with contextlib.suppress(ValueError, SyntaxError):
        return ast.literal_eval(text.capitalize() if text.lower() in ("true", "false", "none") else text)
    with contextlib.suppress(AttributeError):
        return functools.reduce(getattr, text.split("."), module) if module else text
    return text


def run_factory(net_spec: NetworkSpec) -> Any:
    script, name = net_spec.script, net_spec.name
    assert script
    try:
        module = _import(script)
        factory = literal(name, module)
        if not callable(factory):
            known = ", ".join(found.name for found in list_factories(script))
            raise StudioError(f"{script.name} has no class or function called {name!r}.", f"It defines: {known}.")
        arguments = {key: literal(text, module) for key, text in (_no_downloads(factory) | net_spec.arguments).items()}
        network = factory(**arguments)
    except StudioError:
        raise
    except ModuleNotFoundError as error:
        package = (error.name or str(error)).partition(".")[0]
        raise StudioError(
            f"{script.name} needs the Python package {error.name or package!r}, which is not installed.",
            f"If it is the project's own, put it beside {script.name}. Otherwise install the package that provides "
            f'it, as in: "{python_argv()[0]}" -m pip install --no-deps --target "{extras_folder() / "own"}" {package}',
            traceback.format_exc(),
        ) from error
    except (Exception, SystemExit) as error:
        raise StudioError(
            f"{script.name} could not make {name}{error_location(error)}: {first_line(error).rstrip('.')}.",
            "Check its arguments (--arg NAME=VALUE), or correct the file.",
            traceback.format_exc(),
        ) from error
    if not isinstance(network, torch.nn.Module):
        raise StudioError(
            f"{name} in {script.name} gives a {type(network).__name__}, not a network.",
            "Choose a torch.nn.Module class, or a function that returns one.",
        )
    return network


def error_location(error: BaseException) -> str:
    """Return the last line of the user's own files in the traceback, as in " (model.py, line 12)"."""
    own = [
        frame
        for frame, _ in traceback.walk_tb(error.__traceback__)
        if is_user_module(frame.f_globals.get("__name__", ""))
    ]
    return f" ({Path(own[-1].f_code.co_filename).name}, line {own[-1].f_lineno})" if own else ""


def is_user_module(module_name: str) -> bool:
    return module_name.partition(".")[0] in _user_modules


def _no_downloads(factory: Any) -> dict[str, str]:
    parameters = inspect.signature(factory).parameters.values()
    values = {one.name: no_download_value(one.name, one.default is one.empty or one.default) for one in parameters}
    return {name: value for name, value in values.items() if value}


def _import(script: Path) -> ModuleType:
    _unload_user_modules()
    package_root, roots = _roots(script)
    parts = [*script.parent.relative_to(package_root).parts, script.stem.replace(".", "_")]
    if parts[0] in sys.modules:  # such as a file called timm.py, which must not take that package's place
        parts[0], package_root = f"{parts[0]}_of_user", package_root / parts[0]
        if len(parts) > 1:
            sys.modules[parts[0]] = ModuleType(parts[0])
            sys.modules[parts[0]].__path__ = [str(package_root)]
    sys.path[:] = [*map(str, roots), *_ORIGINAL_PATH]
    sys.argv, sys.dont_write_bytecode = [str(script)], True
    importlib.invalidate_caches()
    before = set(sys.modules)
    try:
        with contextlib.chdir(roots[0]):
            return _load(".".join(parts), script)
    finally:
        _user_modules.update({parts[0]}, (name for name in set(sys.modules) - before if _is_under(name, roots)))


def _load(name: str, script: Path) -> ModuleType:
    if package := name.rpartition(".")[0]:
        importlib.import_module(package)
    if name not in sys.modules:  # its package may have imported it already
        loader = importlib.machinery.SourceFileLoader(name, str(script))
        spec = importlib.util.spec_from_loader(name, loader)
        assert spec
        sys.modules[name] = importlib.util.module_from_spec(spec)
        loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _roots(script: Path) -> tuple[Path, list[Path]]:
    """Return the folder that the file's relative imports start from, and the folders that its other imports need."""
    nodes = list(ast.walk(parse_script(script)))
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    names = [node.module or "" for node in imports if not node.level]
    names += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    above = list(script.parents)
    depth = min(max((node.level for node in imports), default=0), len(above) - 1)
    while depth and depth + 1 < len(above) and (above[depth] / "__init__.py").is_file():
        depth += 1
    roots = [above[depth]] if depth else []
    for name in names:
        if name.partition(".")[0] not in {*sys.stdlib_module_names, "torch", "torchvision", "timm", "numpy"}:
            roots += [folder for folder in above[:_MAX_ROOT_DEPTH] if _has_module(folder, name)][:1]
    roots = sorted({*roots}, key=above.index, reverse=True)
    return above[depth], list(dict.fromkeys([*roots, script.parent]))


def _has_module(folder: Path, module_name: str) -> bool:
    path = folder.joinpath(*module_name.split("."))
    return path.with_name(f"{path.name}.py").is_file() or any(path.glob("*.py"))


def _is_under(name: str, roots: list[Path]) -> bool:
    module = sys.modules.get(name)
    paths = [*getattr(module, "__path__", ()), getattr(module, "__file__", None)] if "." not in name else []
    return any(Path(path).parent in roots for path in paths if path)


def _unload_user_modules() -> None:
    """Unload the last project's modules, so that files which the user has corrected are read again."""
    for name in [name for name in sys.modules if is_user_module(name)]:
        del sys.modules[name]
    _user_modules.clear()
