"""Choosing a scale, from a plot of the error at each."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QSlider, QWidget

from studio.core.backends.athos.scale_search import ScaleSweep, scales_for
from studio.gui.editing.layouts import hbox, vbox
from studio.gui.widgets.basic import Banner, Kind, label
from studio.gui.widgets.error_plot import ErrorPlot
from studio.gui.widgets.theme import colors

_ABOUT_SCALES = "The scale is the number of binary digits after the point: more precision, but less room."


class ScalePlot(ErrorPlot):
    picked = Signal(int)

    def __init__(self, sweep: ScaleSweep) -> None:
        super().__init__("Relative error against scale")
        self.sweep, scales = sweep, scales_for(sweep.bits)
        self.setFixedHeight(230)
        self.setMouseEnabled(x=False, y=False)
        self.hideButtons()
        self.setXRange(scales[0], scales[-1], padding=0.03)
        self.getAxis("bottom").setTicks([[(scale, str(scale)) for scale in scales]])
        self.getAxis("bottom").setLabel("Scale")
        self.getAxis("left").setLabel("Error of the outputs")
        self.draw()

    def add_all_series(self) -> None:
        theme, trials = colors(), self.sweep.trials
        fitting = [trial for trial in trials if not trial.overflows]
        for name, shown, color, symbol, size in (
            ("Error", fitting, theme.accent, "o", 6),
            ("Recommended", [trial for trial in trials if trial is self.sweep.recommended], theme.good, "star", 17),
            ("Only just fits", [trial for trial in fitting if not trial.is_safe], theme.warning, "t1", 12),
            ("Overflows", [trial for trial in trials if trial.overflows], theme.bad, "x", 12),
        ):
            points = [(trial.scale, trial.error) for trial in shown]
            self.add_series(name, points, color, symbol, size, joined=shown is fitting)

    def clicked_at(self, x: float) -> None:
        self.picked.emit(round(x))


class ScaleChooser(QWidget):
    changed = Signal()

    def __init__(self, sweep: ScaleSweep) -> None:
        super().__init__()
        self.sweep, self.plot, self.finding = sweep, ScalePlot(sweep), Banner()
        scales, best = scales_for(sweep.bits), sweep.recommended
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setRange(scales[0], scales[-1])
        self.slider.setPageStep(1)
        self.slider.setAccessibleName("Scale")
        self.slider.setValue((best or min(sweep.trials, key=lambda trial: trial.error)).scale)
        self._caption = label(role="heading")
        self._caption.setFixedWidth(70)
        caution = " Real inputs may give larger numbers: go back and choose some." if sweep.synthetic else ""
        self.advice = label(f"{sweep.sentence()}{caution}")
        row = hbox(self._caption, (self.slider, 1))
        vbox(self.advice, self.plot, row, label(_ABOUT_SCALES, "hint"), self.finding, on=self, spacing=10)
        self.plot.picked.connect(self.slider.setValue)
        self.slider.valueChanged.connect(self._show_scale)
        self._show_scale()

    @property
    def scale(self) -> int:
        return self.slider.value()

    def _show_scale(self) -> None:
        self._caption.setText(f"Scale {self.scale}")
        self.plot.marker.setValue(self.scale)
        if trial := self.sweep.trial(self.scale):
            is_good = trial.is_safe and trial.error <= self.sweep.goal
            kind: Kind = "bad" if trial.overflows else "good" if is_good else "warning"
            self.finding.show_message(trial.sentence(), kind)
        else:
            self.finding.show_message(f"Scale {self.scale} was not tried. The export runs it before saving anything.")
        self.changed.emit()
