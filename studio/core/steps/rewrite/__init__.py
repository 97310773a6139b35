"""Rewrites that find their own places in a graph."""

from studio.core.steps.rewrite.base import Rewrite
from studio.core.steps.rewrite.linear import FoldBatchNorm
from studio.core.steps.rewrite.opset import ChangeOpset
from studio.core.steps.rewrite.simplify import Simplify

STEPS: list[type[Rewrite]] = [Simplify, FoldBatchNorm, ChangeOpset]
