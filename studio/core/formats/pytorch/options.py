"""The options of a PyTorch conversion."""

from typing import Annotated

from pydantic import Field, field_validator

from studio.core.formats.base import ReadOptions
from studio.core.jobs.options import Advanced, Flag


class PyTorchOptions(ReadOptions):
    arch: str | None = Field(
        None,
        title="Architecture",
        description="The network that a PyTorch checkpoint's weights belong to: timm:NAME, torchvision:NAME or "
        "FILE.py:CALLABLE. If empty, it is recognised from the weights.",
    )
    arch_arguments: Annotated[list[str], Flag("--arg"), Advanced()] = Field(
        [], title="Arguments", description="An argument for the architecture's constructor, as in num_classes=10."
    )
    trust_arch: Annotated[bool, Advanced()] = Field(
        False,
        title="Trust the architecture",
        description="Convert even if the checkpoint's batch-norm statistics, or the labels of the test data, speak "
        "against the architecture.",
    )
    weights_key: Annotated[str | None, Advanced()] = Field(
        None,
        title="Weights",
        description="Which weights to take from a PyTorch checkpoint that holds several sets, as in state_dict_ema.",
    )
    nms_free: bool = Field(
        False,
        title="NMS-free head",
        description="For YOLOv10 and YOLO26: take the end-to-end head, which gives finished boxes, instead of the one "
        "that NMS follows.",
    )

    @field_validator("arch_arguments")
    @classmethod
    def _have_names(cls, arguments: list[str]) -> list[str]:
        if not all("=" in text and text.partition("=")[0].strip().isidentifier() for text in arguments):
            raise ValueError("write each as NAME=VALUE")
        return arguments

    def arguments(self) -> dict[str, str]:
        """Return the constructor arguments by name, each as the text that was typed."""
        return {name.strip(): value.strip() for name, _, value in (text.partition("=") for text in self.arch_arguments)}


def argument_texts(arguments: dict[str, str]) -> list[str]:
    return [f"{name}={value}" for name, value in arguments.items()]
