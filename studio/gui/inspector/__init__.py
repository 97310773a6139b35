"""The inspector: everything about what is selected, or about the model when nothing is."""

from studio.gui.inspector.editors import Editors
from studio.gui.inspector.panel import Inspector

__all__ = ["Editors", "Inspector"]
