"""Lists the networks that a Python file defines, without running it."""

import ast
from dataclasses import dataclass
from pathlib import Path

from studio.core.jobs import StudioError

MAX_SCRIPT_BYTES = 5 << 20


@dataclass(frozen=True)
class Argument:
    name: str
    default: str | None  # as source text; None if it must be given


@dataclass(frozen=True)
class Factory:
    """A class, or a function that returns a network."""

    name: str
    arguments: list[Argument]
    has_kwargs: bool  # it has **kwargs
    summary: str


def split_script(arch: str) -> tuple[Path, str] | None:
    """Split "FILE.py:CALLABLE" into the file and the callable; None for any other architecture."""
    text = arch.strip().strip('"')
    file, _, name = (text, "", "") if text.lower().endswith(".py") else text.rpartition(":")
    file = file.strip().strip('"')
    return (Path(file).expanduser().absolute(), name.strip()) if file.lower().endswith(".py") else None


def no_download_value(name: str, default: object) -> str | None:
    """Return the value that stops this argument from downloading weights; None if it downloads none."""
    if not (name.startswith("pretrain") or name in ("weights", "weights_backbone")) or not default:
        return None
    return "False" if default is True else "None"  # some constructors download unless it is exactly None


def parse_script(path: Path) -> ast.Module:
    if not path.is_file():
        raise StudioError(f"{path} does not exist.", "Check the name and the folder.")
    if path.stat().st_size > MAX_SCRIPT_BYTES:
        raise StudioError(
            f"{path.name} is over {MAX_SCRIPT_BYTES >> 20} MB.", "Choose the file that defines the network."
        )
    try:
        return ast.parse(path.read_bytes(), path.name)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise StudioError(
            f"{path.name} is not valid Python 3: {error}.", "Correct it and save it as UTF-8, or choose another file."
        ) from error


def list_factories(path: Path) -> list[Factory]:
    """List the file's factories, the likeliest first: whole networks before the blocks that they are made of."""
    tree = parse_script(path)
    classes = {node.name: node for node in tree.body if isinstance(node, ast.ClassDef) and _may_be_module(node)}
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef) and _may_return_module(node)]
    uses = {name: _names_in(node) for name, node in classes.items()}
    uses |= {node.name: _names_in(node) for node in functions}
    found = [_factory(node, _constructor(node, classes), skip=1) for node in classes.values()]
    found += [_factory(node, node, skip=0) for node in functions]

    def rank(factory: Factory) -> tuple[bool, ...]:
        helper = factory.name not in classes and not uses[factory.name] & uses.keys()
        part = any(factory.name in names for user, names in uses.items() if user != factory.name)
        return helper and bool(classes), part, any(argument.default is None for argument in factory.arguments)

    return sorted((factory for factory in found if not factory.name.startswith("_")), key=rank)


def _may_be_module(node: ast.ClassDef) -> bool:
    plain = ("object", "Enum", "Exception", "Error", "Dataset", "NamedTuple", "Function", "Config")
    return any(not ast.unparse(base).endswith(plain) for base in node.bases)


def _may_return_module(function: ast.FunctionDef) -> bool:
    returned = (node.value for node in ast.walk(function) if isinstance(node, ast.Return))
    return any(isinstance(value, ast.Call | ast.Name | ast.IfExp) for value in returned)


def _names_in(definition: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(definition) if isinstance(node, ast.Name)}


def _constructor(node: ast.ClassDef, classes: dict[str, ast.ClassDef]) -> ast.FunctionDef | None:
    """Find the class's `__init__`, or the one that it inherits within the file."""
    for _ in classes:
        for member in node.body:
            if isinstance(member, ast.FunctionDef) and member.name == "__init__":
                return member
        node = classes.get(ast.unparse(node.bases[0]), node)
    return None


def _factory(node: ast.ClassDef | ast.FunctionDef, function: ast.FunctionDef | None, skip: int) -> Factory:
    summary = (ast.get_docstring(node) or "").partition("\n")[0]
    if function is None:
        return Factory(node.name, [], True, summary)
    signature = function.args
    ordered = [*signature.posonlyargs, *signature.args]
    defaults = [None] * (len(ordered) - len(signature.defaults)) + [*signature.defaults, *signature.kw_defaults]
    pairs = list(zip([*ordered, *signature.kwonlyargs], defaults, strict=True))[skip:]
    return Factory(node.name, [_argument(arg.arg, default) for arg, default in pairs], bool(signature.kwarg), summary)


def _argument(name: str, default: ast.expr | None) -> Argument:
    value = True if default is None else default.value if isinstance(default, ast.Constant) else default
    return Argument(name, no_download_value(name, value) or (ast.unparse(default) if default else None))
