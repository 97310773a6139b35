"""Operations: a core that needs a kernel of its own, and its epilogue of fused elementwise stores.

A core gives its results as rows of `columns` contiguous elements, which is how kernels hold them in vectors.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from studio.core.backends.library.cpu.graph.expressions import Expression, Read, rewrite, walk
from studio.core.backends.library.cpu.graph.storage import Axis, View
from studio.core.devices.processor import FLOAT32, Arithmetic

UNLIMITED = 1 << 30


@dataclass(frozen=True)
class Tiling:
    rows: int  # of a register tile
    vectors: int  # the tile's width, which is also that of a panel of weights
    run: int  # tiles do not cross a multiple of this many rows
    block: int  # how many tiles use one panel before the next panel is taken
    segment: int  # at most this many reduction steps are taken before the next tile of the block
    prefetch: bool  # whether a block fetches the next panel
    lookahead: int = 0  # the bytes of the next layers' weights that are fetched instead


@dataclass(frozen=True)
class Core:
    @property
    def columns(self) -> int:
        """The length of a row of results; 0 if the core writes by itself, and takes no stores."""
        return 0

    @property
    def views(self) -> list[View]:
        values = [getattr(self, member.name) for member in fields(self)]
        flat = [item for value in values for item in (value if isinstance(value, tuple) else [value])]
        return [item for item in flat if isinstance(item, View)]

    @property
    def written(self) -> tuple[View, ...]:
        return ()


@dataclass(frozen=True)
class Contraction(Core):
    """Convolution and matrix product: results[batch, row, group, column] = sum over taps of source * weights."""

    source: View  # where each row of each batch starts
    taps: tuple[Axis, ...]  # the reduction axes, from the start of a row
    weights: View  # [batch..., group, product, column]; constants are packed into panels once the tiling is chosen
    group_columns: int
    batches: int = 1
    groups: int = 1
    group_stride: int = 0
    arithmetic: Arithmetic = FLOAT32
    safe_steps: int = UNLIMITED  # how many steps an accumulator can take before it is added to a float32
    wraps: bool = False  # whether its results are the integer sums modulo 2**32, and not floats
    first_sums: View | None = None  # [column], and a vector more: what its sums start from, which then stay int32
    tiling: Tiling | None = None

    @property
    def columns(self) -> int:
        return self.groups * self.group_columns

    @property
    def gives_integers(self) -> bool:
        return self.wraps or self.first_sums is not None

    @property
    def rows(self) -> int:
        return self.source.size // self.batches

    @property
    def steps(self) -> int:
        return math.prod(size for size, _ in self.taps)


@dataclass(frozen=True)
class Window(Core):
    """Depthwise convolution, pooling and reduction: each channel combines its own taps."""

    function: Literal["add", "maximum", "minimum"]
    source: View  # where each window starts; neighbours along the last axis share their loads
    taps: tuple[Axis, ...]
    channels: int
    weights: View | None = None  # [tap, channel]
    arithmetic: Arithmetic = FLOAT32
    """Integers take several lines of a two-dimensional window at a step, so their weights are [tap, channel, line]."""
    first_sums: View | None = None  # as a contraction's

    @property
    def columns(self) -> int:
        return self.channels


@dataclass(frozen=True)
class Rowwise(Core):
    """A function of each row of `length` contiguous floats."""

    function: Literal["add", "maximum", "minimum", "softmax", "log_softmax", "standardize"]
    source: View
    length: int
    epsilon: float = 0.0

    @property
    def columns(self) -> int:
        return 1 if self.function in ("add", "maximum", "minimum") else self.length


@dataclass(frozen=True)
class Attention(Core):
    """results[batch, query, head] = softmax(queries @ keys.T * scale + mask) @ values. Their last axes are dense."""

    queries: View  # [batch..., query, feature], where the heads are the last of the batch
    keys: View  # [batch..., key, feature]
    values: View  # [batch..., key, column]
    mask: View | None  # [batch..., key, query]
    scale: float
    heads: int
    zeroes_nan: bool  # whether a query whose softmax is not a number gives zeros
    arithmetic: Arithmetic  # integers get their scales at run time

    @property
    def columns(self) -> int:
        return self.values.shape[-1]


@dataclass(frozen=True)
class Gather(Core):
    """Gather and resize: results[outer, position, inner] = sum over taps of weights * source[outer, index, inner]."""

    source: View  # [outer..., inner...], at index 0; its last `row_length` elements are contiguous
    axis: Axis
    inner: int
    row_length: int
    indices: View  # [position, tap], dense
    weights: View | None = None

    @property
    def columns(self) -> int:
        return self.row_length


@dataclass(frozen=True)
class TopK(Core):
    """The k largest or smallest of each row, along the last axis of each view."""

    source: View
    values: View
    indices: View
    largest: bool

    @property
    def written(self) -> tuple[View, ...]:
        return self.values, self.indices


@dataclass(frozen=True)
class NonZero(Core):
    """The positions of the elements of a dense tensor that are not zero, and then -1."""

    source: View
    positions: View

    @property
    def written(self) -> tuple[View, ...]:
        return (self.positions,)


@dataclass(frozen=True)
class Suppression(Core):
    """NMS: for each picture and class, the numbers of the boxes that are kept, the best first, and then -1."""

    boxes: View  # [picture, box, 4]
    scores: View  # [picture, class, box]
    iou_threshold: View
    min_score: View | None
    is_centred: bool  # whether a box is a centre and a size, and not two corners
    kept: View  # [picture, class, the most that are kept], dense

    @property
    def written(self) -> tuple[View, ...]:
        return (self.kept,)


@dataclass(frozen=True)
class Fill(Core):
    """Sets the border of a padded buffer."""

    regions: tuple[View, ...]
    value: View

    @property
    def written(self) -> tuple[View, ...]:
        return self.regions


@dataclass(frozen=True)
class WinogradInput(Core):
    source: View  # [batch, height, width, channel], padded to whole tiles
    target: View  # [tile, point, channel]
    tile: int
    span: int

    @property
    def written(self) -> tuple[View, ...]:
        return (self.target,)


@dataclass(frozen=True)
class WinogradOutput(Core):
    source: View  # [tile, point, channel]
    shape: tuple[int, ...]  # batch, height, width and channels of the results
    tile: int
    span: int
    arithmetic: Arithmetic  # of the products

    @property
    def columns(self) -> int:
        return self.shape[-1]


@dataclass(frozen=True)
class TvmFunction(Core):
    """A function from TVM's own operator library, over whole dense buffers."""

    function: Any
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]

    @property
    def written(self) -> tuple[View, ...]:
        return self.outputs


@dataclass(frozen=True)
class Store:
    view: View
    value: Expression


def rewrite_stores(stores: Sequence[Store], rule: Callable[[Expression], Expression]) -> list[Store]:
    values = rewrite([store.value for store in stores], rule)
    return [Store(store.view, value) for store, value in zip(stores, values, strict=True)]


@dataclass(eq=False)
class Operation:
    core: Core | None
    stores: list[Store]
    nodes: list[tuple[str, str]] = field(default_factory=list)  # the name and op type of each fused ONNX node
    flops: int = 0
    sizes: str = ""  # the first node's shapes, for the kernel's label

    @property
    def operands(self) -> list[View]:
        """The views that the stores' expressions read."""
        return [item.view for item in walk(store.value for store in self.stores) if isinstance(item, Read)]

    @property
    def arithmetic(self) -> Arithmetic:
        return getattr(self.core, "arithmetic", FLOAT32)

    @property
    def epilogue_views(self) -> list[View]:
        return [*self.operands, *(store.view for store in self.stores)]

    @property
    def written(self) -> list[View]:
        return [*(self.core.written if self.core else ()), *(store.view for store in self.stores)]

    @property
    def read(self) -> list[View]:
        inputs = [view for view in self.core.views if view not in self.core.written] if self.core else []
        return inputs + self.operands
