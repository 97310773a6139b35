"""The graph canvas: one widget that paints only what is in view."""

from studio.gui.canvas.base import CanvasBase
from studio.gui.canvas.gestures import DropTarget, Gesture
from studio.gui.canvas.hit_testing import Hit
from studio.gui.canvas.widget import Canvas

__all__ = ["Canvas", "CanvasBase", "DropTarget", "Gesture", "Hit"]
