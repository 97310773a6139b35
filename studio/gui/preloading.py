"""Imports the dialogs and panels in the background after the start, so that the first click on one does not wait."""

import importlib

from studio.core.formats import all_formats
from studio.core.jobs import check_cancelled
from studio.gui.actions import ACTIONS
from studio.gui.panels import PANELS
from studio.gui.wizards import SOURCE_PAGES


def preload() -> None:
    list(all_formats())
    names = [*(action.handler for action in ACTIONS), *(panel.widget for panel in PANELS), *SOURCE_PAGES.values()]
    for name in names:
        check_cancelled()
        if ":" in name:
            importlib.import_module(name.partition(":")[0])
