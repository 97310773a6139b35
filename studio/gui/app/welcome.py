"""What the window shows while no model is open."""

from collections.abc import Callable, Mapping
from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QAction, QIcon, QShowEvent
from PySide6.QtWidgets import QFrame, QGridLayout, QHBoxLayout, QPushButton, QVBoxLayout, QWidget

from studio.core.jobs import RESOURCES
from studio.gui.app.quick_start import QuickStart
from studio.gui.settings import recent_files
from studio.gui.widgets import theme
from studio.gui.widgets.basic import IconView, button, clear_layout, label, plain_caption, plain_tip, restyle

# The action that a card starts, its icon, its title and its sentence.
_CARDS = [
    ("convert", "mdi6.swap-horizontal", "Convert", "Turn a trained model into ONNX, with proof that it is the same."),
    ("open", "mdi6.graph-outline", "View and edit", "See the graph and its weights, and change them by mouse."),
    ("compare", "mdi6.compare-horizontal", "Compare", "Find the first layer at which two models differ."),
    ("optimize", "mdi6.auto-fix", "Optimize", "Remove what is not needed, or reshape it for an accelerator."),
    ("quantize", "mdi6.stairs", "Quantize", "Make it smaller and faster with 8-bit or 16-bit numbers."),
    ("build", "mdi6.chip", "Build", "Make a library for this computer, a board or a phone."),
]
_RECENT_SHOWN = 4


class WelcomePage(QWidget):
    task_chosen = Signal(str)  # the id of its action
    files_chosen = Signal(object)  # a list of paths

    def __init__(self, actions: Mapping[str, QAction]) -> None:
        super().__init__()
        self.sample_button = button("Try the sample", actions["sample"].trigger, icon="mdi6.shape-outline")
        self.quick_start = QuickStart()
        self.drop_zone = self._make_drop_zone(actions["open"])
        self.cards = {
            name: _Card(icon, title, sentence, partial(self.task_chosen.emit, name))
            for name, icon, title, sentence in _CARDS
        }
        cards = QGridLayout()
        cards.setSpacing(10)
        for index, card in enumerate(self.cards.values()):
            cards.addWidget(card, *divmod(index, 3))
        self._recent = QHBoxLayout()
        heading = QHBoxLayout()
        heading.setSpacing(12)
        heading.addWidget(IconView(QIcon(str(RESOURCES / "icons" / "model-studio.svg")), 42))
        heading.addWidget(label("Model Studio", "hero"), 1)

        content = QWidget(maximumWidth=900)
        column = QVBoxLayout(content)
        column.setSpacing(14)
        column.addStretch(2)
        column.addLayout(heading)
        column.addWidget(self.quick_start)
        column.addWidget(self.drop_zone)
        column.addLayout(cards)
        column.addLayout(self._recent)
        column.addStretch(3)
        QHBoxLayout(self).addWidget(content)

    def highlight(self, dragging: bool) -> None:
        restyle(self.drop_zone, "active", dragging)

    def showEvent(self, event: QShowEvent) -> None:
        clear_layout(self._recent)
        if recent := recent_files()[:_RECENT_SHOWN]:
            self._recent.addWidget(label("Recent", "muted"))
        for path in recent:
            name = self.fontMetrics().elidedText(path.name, Qt.TextElideMode.ElideMiddle, 160)
            link = button(plain_caption(name), partial(self.files_chosen.emit, [path]), icon="mdi6.history")
            link.setProperty("role", "link")
            link.setToolTip(plain_tip(str(path)))
            self._recent.addWidget(link)
        self._recent.addStretch()

    def _make_drop_zone(self, open_action: QAction) -> QFrame:
        zone = QFrame()
        zone.setProperty("role", "drop")
        words = QVBoxLayout()
        words.setSpacing(0)
        words.addWidget(label("Or drop a model here, to open or convert it", "heading"))
        words.addWidget(label("PyTorch, ONNX, TensorFlow, Keras, TFLite, Caffe or MXNet, or a project", "muted"))
        row = QHBoxLayout(zone)
        row.setContentsMargins(14, 12, 14, 12)
        row.setSpacing(10)
        row.addWidget(IconView(theme.icon("mdi6.tray-arrow-down", "accent"), 28))
        row.addLayout(words, 1)
        row.addWidget(button("Choose a file…", open_action.trigger))
        row.addWidget(self.sample_button)
        return zone


class _Card(QPushButton):
    def __init__(self, icon: str, title: str, sentence: str, start: Callable[[], object]) -> None:
        super().__init__()
        self.setAccessibleName(title)
        self.setAccessibleDescription(sentence)
        self.setMinimumHeight(80)
        self.setProperty("role", "card")
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.clicked.connect(lambda: start())
        grid = QGridLayout(self)
        grid.setContentsMargins(14, 12, 12, 8)
        grid.setHorizontalSpacing(12)
        grid.setVerticalSpacing(2)
        grid.addWidget(IconView(theme.icon(icon, "accent"), 26), 0, 0, 2, 1, Qt.AlignmentFlag.AlignTop)
        grid.addWidget(label(title, "heading"), 0, 1)
        detail = label(sentence, "muted")
        detail.setAlignment(Qt.AlignmentFlag.AlignTop)
        grid.addWidget(detail, 1, 1)
        grid.setRowStretch(1, 1)
