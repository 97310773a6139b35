"""Tells from the source what a line does with a value: only checks or reports it, stores it, or computes with it."""

import ast
import functools
import linecache
import re
from types import FrameType
from typing import Literal

Use = Literal["checks", "stores", "computes"]

_REPORTING = re.compile(
    r"print|(warnings|logging|(.*\.)?_?log(ger)?)\.\w+|warn|(.*\.)?(_assert\w*|\w*_check(_with|_value)?)", re.IGNORECASE
)
_COMPOUND = (ast.If, ast.While, ast.For, ast.With, ast.Try, ast.FunctionDef, ast.ClassDef)


def use_at(frame: FrameType) -> Use:
    """What the line that `frame` is running does. A value that is returned is followed into the caller."""
    source = "".join(linecache.getlines(frame.f_code.co_filename))
    statements, scope = _statements_at(source, frame.f_lineno)
    if not statements:
        return "computes"
    if frame.f_back and all(isinstance(statement, ast.Return) for statement in statements):
        return use_at(frame.f_back)
    if all(_only_checks(statement, scope) for statement in statements):
        return "checks"
    return "stores" if all(map(_stores, statements)) else "computes"


@functools.lru_cache(maxsize=16)
def _parse(source: str) -> list[ast.stmt]:
    return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt)]


@functools.lru_cache(maxsize=1024)
def _statements_at(source: str, line: int) -> tuple[list[ast.stmt], list[ast.stmt]]:
    """The statements on a line, and all those of the function around it."""
    around = [node for node in _parse(source) if node.lineno <= line <= (node.end_lineno or 0)]
    functions = [node for node in around if isinstance(node, ast.FunctionDef)]
    inner = [node for node in ast.walk(functions[-1]) if isinstance(node, ast.stmt)] if functions else []
    here = [node for node in around if not isinstance(node, _COMPOUND) or line <= _header_end(node)]
    return [node for node in here if not isinstance(node, ast.FunctionDef | ast.ClassDef)], inner


def _header(statement: ast.stmt) -> list[ast.AST]:
    """Its own expressions, without the statements inside it."""
    return [node for node in ast.iter_child_nodes(statement) if not isinstance(node, ast.stmt | ast.ExceptHandler)]


def _header_end(statement: ast.stmt) -> int:
    ends = (getattr(node, "end_lineno", 0) for part in _header(statement) for node in ast.walk(part))
    return max(statement.lineno, 0, *ends)


def _only_checks(statement: ast.stmt, scope: list[ast.stmt]) -> bool:
    """Whether it can only raise or report. `scope` holds the statements that might read what it assigns."""
    rest = [other for other in scope if other is not statement]
    match statement:
        case ast.Assert() | ast.Raise() | ast.Pass():
            return True
        case ast.Expr(ast.Call(function)):
            return bool(_REPORTING.fullmatch(ast.unparse(function)))
        case ast.If(_, body, other):
            raises = any(isinstance(branch[-1], ast.Raise) for branch in (body, other) if branch)
            return raises or all(_only_checks(inner, rest) for inner in (*body, *other))
        case ast.For(_, _, body, []):
            return all(_only_checks(inner, rest) for inner in body)
        case ast.Assign([ast.Name(name)]) if statement in scope:
            if any(isinstance(other, ast.Global | ast.Nonlocal) for other in rest):
                return False
            return all(_only_checks(other, rest) for other in rest if _reads(other, name))
    return False


def _reads(statement: ast.stmt, name: str) -> bool:
    nodes = [node for part in _header(statement) for node in ast.walk(part)]
    updates = isinstance(statement, ast.AugAssign)
    return any(
        isinstance(node, ast.Name) and node.id == name and (updates or isinstance(node.ctx, ast.Load)) for node in nodes
    )


def _stores(statement: ast.stmt) -> bool:
    """Whether it puts the value in an attribute, as code does to plot it later."""
    match statement:
        case ast.Assign([ast.Attribute() | ast.Subscript(ast.Attribute(), ast.Constant(str()))]):
            return True
        case ast.AugAssign(ast.Attribute()) | ast.Expr(ast.Call(ast.Attribute(ast.Attribute(), "append"))):
            return True
    return False
