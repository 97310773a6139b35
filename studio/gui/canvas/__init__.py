"""The graph canvas: one widget that paints only what is in view."""

# ruff: noqa: F401 - these imports are the package's interface
from studio.gui.canvas.base import CanvasBase
from studio.gui.canvas.gestures import DropTarget, Gesture
from studio.gui.canvas.hit_testing import Hit
from studio.gui.canvas.widget import Canvas
