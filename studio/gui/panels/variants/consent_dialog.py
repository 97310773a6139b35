"""A dialog whose job makes a project's variants."""

from studio.core.jobs import StudioError
from studio.core.workflows.project.making import NeedsConsent
from studio.gui.app.task_dialog import TaskDialog
from studio.gui.panels.variants.commands import has_consent


class ConsentDialog(TaskDialog):
    """It asks before anything of the project's own is run, and then starts again."""

    is_trusted = False

    def _failed(self, error: StudioError) -> None:
        if isinstance(error, NeedsConsent) and has_consent(self.main_window, error):
            self.is_trusted = True
            self.start()
        else:
            super()._failed(error)
