"""Results that are kept for as long as one piece of work lasts, and no longer."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")


class Memo:
    def __init__(self, name: str) -> None:
        self._known: ContextVar[dict[Hashable, Any] | None] = ContextVar(name, default=None)

    @contextmanager
    def kept(self) -> Iterator[None]:
        """It also serves as a decorator. Nested, it shares what the outer one keeps."""
        outer = self._known.get()
        token = self._known.set({} if outer is None else outer)
        try:
            yield
        finally:
            self._known.reset(token)

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Outside of `kept`, it computes every time."""
        if (known := self._known.get()) is None:
            return compute()
        if key not in known:
            known[key] = compute()
        result: T = known[key]
        return result
