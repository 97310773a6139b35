"""Uses the window by mouse, counts the clicks, and takes a picture of each screen in both themes."""

from PIL import Image
from PySide6.QtCore import QPoint, QRect, Qt
from PySide6.QtGui import QColor, QPainter
from PySide6.QtWidgets import (
    QAbstractButton,
    QAbstractItemView,
    QAbstractSpinBox,
    QComboBox,
    QDialog,
    QHeaderView,
    QLineEdit,
    QPushButton,
    QScrollArea,
    QWidget,
)

from studio.gui.widgets import pickers, theme
from tests.gui import support
from tests.gui.support import LEFT, top_dialog, wait_for_jobs
from tests.gui.wizards import filling

_COMPOSITES = (QComboBox, QAbstractSpinBox, QLineEdit, QAbstractItemView)


class Visitor:
    """Choosing a file costs no click, and neither does typing."""

    def __init__(self, qtbot, window, monkeypatch, screens, manual_images):
        self.qtbot, self.window, self._monkeypatch = qtbot, window, monkeypatch
        self._screens, self._manual_images = screens, manual_images
        self.clicks, self.faults = 0, set()

    @property
    def dialog(self):
        return top_dialog(self.window)

    def drop(self, *paths):
        support.drop(self.window, *paths)
        wait_for_jobs(self.qtbot)

    def pick(self, button, chosen):
        for picker in ("pick_open", "pick_folder", "pick_many"):
            self._monkeypatch.setattr(pickers, picker, lambda *_: chosen)
        self._press(button, 0)

    def click(self, target):
        """A widget, or the text of one of the dialog's buttons."""
        self._press(target, 1)

    def click_in(self, parent, text):
        self.clicks += 1
        support.click(self.qtbot, parent, text)
        wait_for_jobs(self.qtbot)

    def toolbar(self, action_id):
        self.click(self.window.menus.toolbar.widgetForAction(self.window.action(action_id)))

    def menu(self, action_id):
        action, bar = self.window.action(action_id), self.window.menuBar()
        title = next(entry for entry in bar.actions() if action in entry.menu().actions())
        self.qtbot.mouseClick(bar, LEFT, pos=bar.actionGeometry(title).center())
        self.qtbot.mouseClick(title.menu(), LEFT, pos=title.menu().actionGeometry(action).center())
        self.clicks += 2
        wait_for_jobs(self.qtbot)

    def choose(self, combo, start):
        self._reveal(combo)
        filling.choose(self.qtbot, combo, start)
        self.clicks += 2

    def type(self, line, text):
        filling.retype(self.qtbot, line, text)

    def look(self, name, for_manual=False):
        for choice in ("dark", "light"):
            theme.apply_theme(choice)
            self.qtbot.wait(700)
            wait_for_jobs(self.qtbot)
            self._picture().save(str(path := self._screens / f"{name}-{choice}.png"))
        if for_manual:
            small = Image.open(path).convert("RGB").quantize(255, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)
            small.save(self._manual_images / f"{name}.png", optimize=True)
        self.faults |= {f"{name}: {fault}" for fault in map(_fault_of, self.window.findChildren(QWidget)) if fault}

    def _press(self, target, clicks):
        self.clicks += clicks
        if isinstance(target, str):
            support.click(self.qtbot, self.dialog, target)
        else:
            self._reveal(target)
            self.qtbot.mouseClick(target, LEFT, pos=QPoint(10, target.height() // 2))
        wait_for_jobs(self.qtbot)

    def _reveal(self, widget):
        for area in self.window.findChildren(QScrollArea):
            if area.isAncestorOf(widget):
                area.ensureWidgetVisible(widget)

    def _picture(self):
        """Dialogs get a frame, which a display without a window manager does not give them."""
        picture = self.window.grab()
        with QPainter(picture) as painter:
            for dialog in filter(QDialog.isVisible, self.window.findChildren(QDialog)):
                place = QRect(dialog.mapToGlobal(QPoint()) - self.window.mapToGlobal(QPoint()), dialog.size())
                painter.fillRect(picture.rect(), QColor(0, 0, 0, 50 if dialog.isModal() else 0))
                painter.fillRect(place.adjusted(-1, -1, 1, 1), Qt.GlobalColor.gray)
                painter.drawPixmap(place, dialog.grab())
        return picture


def _fault_of(widget):
    if not widget.isVisible() or isinstance(widget, QHeaderView) or isinstance(widget.parent(), _COMPOSITES):
        return ""
    if isinstance(widget, QPushButton) and widget.text() and widget.width() < widget.minimumSizeHint().width():
        return f"the button {widget.text()!r} is clipped"
    is_control = isinstance(widget, (QAbstractButton, *_COMPOSITES))
    if is_control and not (widget.accessibleName() or (isinstance(widget, QAbstractButton) and widget.text())):
        return f"a {type(widget).__name__} in a {type(widget.parent()).__name__} has no accessible name"
    return ""
