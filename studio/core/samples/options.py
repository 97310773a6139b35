"""The options of every feature that runs a model."""

from typing import Annotated, Literal

from pydantic import Field

from studio.core.jobs.options import Advanced, Numbers, Options, Pick


class PictureOptions(Options):
    """What is given here wins over the model's own record of its preprocessing."""

    mean: Annotated[str | None, Advanced()] = Field(
        None,
        title="Mean",
        description="Subtracted from each pixel (0-255): a number per channel, or a Caffe .binaryproto file.",
    )
    std: Annotated[Numbers | None, Advanced()] = Field(
        None, title="Deviation", description="Each pixel (0-255) is divided by this, after the mean is subtracted."
    )
    channel_order: Annotated[Literal["RGB", "BGR"] | None, Advanced()] = Field(
        None, title="Channel order", description="The order in which the model takes a picture's colours."
    )


class SampleOptions(PictureOptions):
    inputs: Annotated[str | None, Pick("either")] = Field(
        None,
        title="Test data",
        description="A picture, a .npy or .npz file, or a folder of those. If empty, made-up values are used.",
    )
