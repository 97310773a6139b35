"""Adapts a model that was exported for one picture size to another."""

from studio.core.steps.edit.picture_size.resizing import PictureResizing

__all__ = ["PictureResizing"]
