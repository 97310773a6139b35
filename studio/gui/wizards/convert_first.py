"""The base of the dialogs that read a model file, and lack the convert wizard's choices of how to read it."""

from collections.abc import Callable

from studio.core.formats import Source
from studio.core.formats.base import CONVERT_FIRST
from studio.core.jobs import StudioError
from studio.gui.app.task_dialog import TaskDialog
from studio.gui.wizards.convert import ConvertWizard

_ADVICE = "Convert it first, where you choose how it is read. This then goes on with the result."


class ReadingDialog(TaskDialog):
    def unread_source(self) -> Source | None:
        """The one file that it reads, if there is just one."""
        raise NotImplementedError

    def resumption(self) -> Callable[[], object]:
        """What opens this dialog again as it is now, for the model that is then in front."""
        raise NotImplementedError

    def show_problem(self, error: StudioError) -> None:
        if error.remedy == CONVERT_FIRST and self.unread_source():
            error = StudioError(error.message, _ADVICE, error.details, CONVERT_FIRST)
        super().show_problem(error)

    def _apply_remedy(self) -> None:
        if not (self._error.remedy == CONVERT_FIRST and (source := self.unread_source())):
            super()._apply_remedy()
            return
        wizard = ConvertWizard(self.main_window, source)
        wizard.accepted.connect(self.resumption())
        self.reject()
        wizard.open()
