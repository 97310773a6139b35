"""Forms, generated from options classes."""

from studio.gui.forms.editors import Editor
from studio.gui.forms.form import OptionsForm

__all__ = ["Editor", "OptionsForm"]
