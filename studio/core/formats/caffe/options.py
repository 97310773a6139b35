from pydantic import Field

from studio.core.formats.base import ReadOptions


class CaffeOptions(ReadOptions):
    take_rgb: bool = Field(
        False,
        title="Take RGB in place of BGR",
        description="Caffe: exchange red and blue in the first convolution, so that the new model takes RGB pictures.",
    )
    embed_mean: bool = Field(
        False,
        title="Build the mean into the model",
        description="Caffe: the new model subtracts the mean and divides by the deviation, and takes plain pixels.",
    )
