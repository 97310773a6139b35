"""The steps under Optimize: graph rewrites that find their own matches."""

from studio.core.steps.optimize import operators
from studio.core.steps.optimize.attention import FlattenAttention
from studio.core.steps.optimize.base import Rewrite
from studio.core.steps.optimize.decoding import AddDecoding
from studio.core.steps.optimize.float16 import Float16
from studio.core.steps.optimize.image_input import BuildInPreprocessing, InputLayout
from studio.core.steps.optimize.int32 import Int64ToInt32
from studio.core.steps.optimize.linear_fusion import FoldBatchNorm
from studio.core.steps.optimize.opset import ChangeOpset
from studio.core.steps.optimize.pools import SplitLargePools
from studio.core.steps.optimize.qkv import SplitQkv
from studio.core.steps.optimize.raw_heads import CutToHeads
from studio.core.steps.optimize.simplify import Simplify

# In the order in which the Optimize dialog applies them.
STEPS: list[type[Rewrite]] = [
    Simplify,
    FoldBatchNorm,
    SplitQkv,
    FlattenAttention,
    operators.FuseLayerNorm,
    operators.DecomposeLayerNorm,
    operators.FuseGelu,
    operators.DecomposeGelu,
    operators.DivToMul,
    operators.Conv1dToConv2d,
    SplitLargePools,
    CutToHeads,
    AddDecoding,
    BuildInPreprocessing,
    InputLayout,
    Int64ToInt32,
    ChangeOpset,
    Float16,
]
