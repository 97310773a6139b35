"""Import paths that are written as strings, which mypy cannot follow. They are resolved without importing anything."""

import ast
import functools
import re
from pathlib import Path

import pytest

import studio.core
from studio.cli.commands import COMMANDS

ROOT = Path(__file__).parents[1]
PACKAGES = ("studio", "installer", "tests")
IMPORT_PATH = re.compile(rf"((?:{'|'.join(PACKAGES)})(?:\.\w+)+)(?::([\w.{{}}]+))?")
UNKNOWN = "{}"  # stands for the part of an f-string that is known only at run time


@functools.cache
def syntax_tree(module):
    base = ROOT.joinpath(*module.split("."))
    found = [path for path in (base / "__init__.py", base.with_suffix(".py")) if path.is_file()]
    return ast.parse(found[0].read_text(encoding="utf-8")) if found else None


def definitions(scope):
    """The names that a module or a class binds, each with its statement."""
    bound = {}
    for statement in scope.body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            bound[statement.name] = statement
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            bound |= {alias.asname or alias.name: statement for alias in statement.names}
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            stored = [node for node in ast.walk(statement) if isinstance(getattr(node, "ctx", None), ast.Store)]
            bound |= {node.id: statement for node in stored if isinstance(node, ast.Name)}
    return bound


def resolves(path):
    module, _, attributes = path.partition(":")
    if not attributes:  # a module, or "module.name" as monkeypatch takes it
        parent, _, name = module.rpartition(".")
        return syntax_tree(module) is not None or (syntax_tree(parent) is not None and resolves(f"{parent}:{name}"))
    scope = syntax_tree(module)
    for name in attributes.split("."):
        if isinstance(scope, ast.Module | ast.ClassDef):
            scope = definitions(scope).get(name)
    return scope is not None


def string_constants(module):
    constants = {"__name__": module}
    for statement in syntax_tree(module).body:
        if isinstance(statement, ast.Assign):
            target, value = statement.targets[0], statement.value
            is_unpacking = isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple)
            for name, text in zip(target.elts, value.elts, strict=False) if is_unpacking else [(target, value)]:
                if isinstance(name, ast.Name) and isinstance(text, ast.Constant) and isinstance(text.value, str):
                    constants[name.id] = text.value
    return constants


def strings_in(node, constants):
    """Every string, with the module's constants filled into its f-strings."""
    if isinstance(node, ast.JoinedStr):
        yield "".join(
            part.value if isinstance(part, ast.Constant) else constants.get(ast.unparse(part.value), UNKNOWN)
            for part in node.values
        )
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    else:
        for child in ast.iter_child_nodes(node):
            yield from strings_in(child, constants)


def import_paths(package):
    for path in sorted((ROOT / package).rglob("*.py")):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        if path != Path(__file__):
            found = strings_in(syntax_tree(module), string_constants(module))
            yield from ((module, text) for text in found if IMPORT_PATH.fullmatch(text))


@pytest.mark.parametrize("package", PACKAGES)
def test_every_import_path_in_a_string_resolves(package):
    broken = [found for found in import_paths(package) if not resolves(found[1].removesuffix(f":{UNKNOWN}"))]
    assert broken == []


def test_the_program_writes_its_import_paths_whole():
    paths = list(import_paths("studio"))
    assert len(paths) > 100
    assert [found for found in paths if UNKNOWN in found[1]] == []


def test_a_stale_path_is_found():
    assert resolves("studio.core.jobs.errors:StudioError.__init__")
    assert not any(map(resolves, ["studio.core.jobs.gone", "studio.core.gone:f", "studio.core.jobs.errors:Gone"]))


def test_every_public_name_and_command_resolves():
    assert all(getattr(studio.core, name) for name in studio.core.__all__)
    assert all(resolves(f"studio.cli.commands.{name.replace('-', '_')}:run") for name in COMMANDS)
