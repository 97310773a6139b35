"""The option that names one of the user's boards or phones."""

from typing import Annotated

from pydantic import AfterValidator, Field

from studio.core.devices.address import without_password
from studio.core.jobs.options import Hidden, Options, RunsCode


class DeviceOptions(Options):
    """`saved.find_device` looks the name up. A recipe that sets it asks before it is replayed."""

    device: Annotated[
        str | None, RunsCode(), Hidden(), AfterValidator(lambda name: name and without_password(name))
    ] = Field(
        None,
        title="Device",
        description="The board or phone to run on: its name among your devices, or ssh://USER@HOST:PORT.",
    )
