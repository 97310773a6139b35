from typing import Annotated

from pydantic import Field

from studio.core.formats.channels_last import ChannelsLastOptions
from studio.core.jobs.options import Advanced, Flag


class TensorFlowOptions(ChannelsLastOptions):
    fixed_inputs: Annotated[list[str], Flag("--fix"), Advanced()] = Field(
        [],
        title="Fixed inputs",
        description="TensorFlow inputs to replace with one value, as in keep_prob:0=1 or is_training:0=false. "
        "The usual training switches are found by themselves.",
    )
    keep_layers: Annotated[bool, Advanced()] = Field(
        False,
        title="Keep every layer's weights",
        description="Do not fold batch norms into the layers before them, or merge equal weights.",
    )
