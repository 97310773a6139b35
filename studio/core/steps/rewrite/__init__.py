"""Rewrites that find their own places in a graph."""

from studio.core.steps.rewrite import operators
from studio.core.steps.rewrite.attention import FlattenAttention
from studio.core.steps.rewrite.base import Rewrite
from studio.core.steps.rewrite.float16 import Float16
from studio.core.steps.rewrite.int32 import Int64ToInt32
from studio.core.steps.rewrite.linear import FoldBatchNorm
from studio.core.steps.rewrite.opset import ChangeOpset
from studio.core.steps.rewrite.picture_input import BuildInPreprocessing, InputLayout
from studio.core.steps.rewrite.pools import SplitLargePools
from studio.core.steps.rewrite.qkv import SplitQkv
from studio.core.steps.rewrite.simplify import Simplify

# In the order in which the Optimize dialog applies them.
STEPS: list[type[Rewrite]] = [
    Simplify,
    FoldBatchNorm,
    SplitQkv,
    FlattenAttention,
    operators.FuseLayerNorm,
    operators.SpellOutLayerNorm,
    operators.FuseGelu,
    operators.SpellOutGelu,
    operators.DivToMul,
    operators.Conv1dToConv2d,
    SplitLargePools,
    BuildInPreprocessing,
    InputLayout,
    Int64ToInt32,
    ChangeOpset,
    Float16,
]
