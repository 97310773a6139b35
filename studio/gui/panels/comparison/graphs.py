"""Both graphs side by side, with added, removed and changed nodes marked."""

from functools import partial

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QDialog, QSplitter, QVBoxLayout, QWidget

from studio.core.compare.report.graph_overlay import change_marks, tensor_names
from studio.core.model.formatting import plural
from studio.gui.canvas import Canvas
from studio.gui.editing.layouts import hbox, vbox
from studio.gui.panels.comparison.compared_models import ComparedModels
from studio.gui.widgets.basic import ElidedLabel, button, label, large_window


def open_graphs(window: QWidget, subject: ComparedModels) -> QDialog:
    dialog = large_window(window, "Both graphs")
    QVBoxLayout(dialog).addWidget(BothGraphs(subject))
    dialog.show()
    return dialog


class BothGraphs(QWidget):
    """Selecting a node selects its partner."""

    def __init__(self, subject: ComparedModels) -> None:
        super().__init__()
        assert subject.model_a and subject.model_b
        comparison, models = subject.comparison, (subject.model_a, subject.model_b)
        names_a, names_b = map(tensor_names, models)
        self.marks = [change_marks(comparison, "a", names_a, names_b), change_marks(comparison, "b", names_b, names_a)]
        pairs = {names_a[row.a]: names_b[row.b] for row in comparison.layers if row.a in names_a and row.b in names_b}
        self._partners = [pairs, {name_b: name_a for name_a, name_b in pairs.items()}]
        self._changes = [(0, name) for name in self.marks[0]]
        self._changes += [(1, name) for name, mark in self.marks[1].items() if mark == "added"]
        self._shown, self._following = -1, False
        self.canvases = [Canvas(), Canvas()]
        halves = QSplitter(childrenCollapsible=False)
        for side, canvas in enumerate(self.canvases):
            canvas.set_model(models[side])
            canvas.set_marks(self.marks[side])
            canvas.selection_changed.connect(partial(self._follow, side))
            half = QWidget()
            vbox(ElidedLabel(f"{'AB'[side]}: {comparison.titles[side]}", "heading"), (canvas, 1), on=half)
            halves.addWidget(half)

        marked = [*self.marks[0].values(), *(mark for mark in self.marks[1].values() if mark == "added")]
        counts = [
            f"{plural(marked.count(mark), 'node')} {mark}" for mark in ("changed", "removed", "added") if mark in marked
        ]
        self.summary = label(f"{', '.join(counts)}." if counts else "No node was added, removed or changed.")
        self.next_button = button("Next change", self.show_next)
        self.next_button.setEnabled(bool(self._changes))
        vbox(hbox((self.summary, 1), self.next_button), (halves, 1), on=self)
        self._unpainted = {0, 1}
        for side, canvas in enumerate(self.canvases):
            canvas.painted.connect(partial(self._note_painted, side))

    def show_next(self) -> None:
        if self._changes:
            self._shown = (self._shown + 1) % len(self._changes)
            side, name = self._changes[self._shown]
            self.canvases[side].select_tensor(name)

    def _note_painted(self, side: int) -> None:
        if side in self._unpainted:
            self._unpainted.remove(side)
            if not self._unpainted:
                QTimer.singleShot(0, self, self.show_next)

    def _follow(self, side: int) -> None:
        nodes = self.canvases[side].selected_nodes()
        if self._following or len(nodes) != 1:
            return
        self._following = True
        partner = next(filter(None, (self._partners[side].get(value.name or "") for value in nodes[0].outputs)), "")
        if not (partner and self.canvases[1 - side].select_tensor(partner)):
            self.canvases[1 - side].select([])
        self._following = False
