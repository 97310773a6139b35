"""The reading options of all formats as one class."""

from typing import TYPE_CHECKING

from studio.core.formats import ReadOptions, all_formats

if TYPE_CHECKING:

    class AnyFormatOptions(ReadOptions): ...

else:
    _all = list(dict.fromkeys(known.options for known in all_formats()))
    _most_derived = [each for each in _all if not any(each in other.__mro__[1:] for other in _all)]

    class AnyFormatOptions(*_most_derived):
        """The options of every format together; each format takes its own from them."""
