import dataclasses
import json
import os
import sys
from typing import Annotated

from pydantic import Field

from studio.core.jobs import worker
from studio.core.jobs.options import Flag, Options
from studio.core.workflows.doctor import NotTried, doctor, window_check


class Arguments(Options):
    as_json: Annotated[bool, Flag("--json")] = Field(False, title="JSON", description="Print the report as JSON.")


def run(arguments: Arguments) -> int:
    diagnosis = doctor([window_check(_try_the_window)])
    as_data = {"healthy": diagnosis.is_healthy, **dataclasses.asdict(diagnosis)}
    print(json.dumps(as_data) if arguments.as_json else diagnosis)
    return 0 if diagnosis.is_healthy else 1


def _try_the_window() -> str:
    """In a worker, because Qt ends the whole process when it cannot start."""
    if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"} & os.environ.keys():
        raise NotTried("skipped", "There is no screen. The commands work without one.")
    with worker("Qt", reuse=False) as qt:
        return str(qt.call("studio.gui.app.doctor:start_and_draw"))
