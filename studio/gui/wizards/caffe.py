"""The convert wizard's page for Caffe, which asks for the new model's channel order and mean."""

from typing import Annotated, Any, Literal

from pydantic import Field

from studio.core.formats import Proposal
from studio.core.jobs.options import ChoiceLabels, FilePicker, Options
from studio.gui.forms import OptionsForm
from studio.gui.wizards.source_page import SourcePage

_ORDERS = {"kept": "BGR, as the Caffe model does", "swapped": "RGB (exchange red and blue)"}


class ImageInputOptions(Options):
    colours: Annotated[Literal["kept", "swapped"], ChoiceLabels(_ORDERS)] = Field(
        "kept", title="New model takes", description="Most programs give RGB. MXNet's own converter always chose it."
    )
    mean: Annotated[str | None, FilePicker("open", "Mean (*.binaryproto *.npy);;All files (*)")] = Field(
        None, title="Mean", description="If it was trained with one: a .binaryproto, or numbers in BGR order."
    )
    embed_mean: bool = Field(False, title="Build the mean into the model, so that it takes plain pixels")


class CaffePage(SourcePage):
    def fill(self, proposal: Proposal) -> None:
        self.add_findings(proposal)
        proposed = {"mean": proposal.values.get("mean")}
        self.pictures = OptionsForm(ImageInputOptions, proposed, choices=proposal.choices)
        self.column.addWidget(self.pictures)
        self.add_form(proposal, exclude=["take_rgb", *ImageInputOptions.model_fields])
        channels = [entry.shape[1] for entry in proposal.values["input_shapes"] if len(entry.shape) == 4]
        self.pictures.setHidden({1, 3, 4}.isdisjoint(channels))
        self.pictures.show_field("colours", not {3, 4}.isdisjoint(channels))

    def values(self) -> dict[str, Any]:
        answers = self.pictures.options()
        chosen = {"take_rgb": answers.colours == "swapped", "mean": answers.mean, "embed_mean": answers.embed_mean}
        return {name: value for name, value in {**super().values(), **chosen}.items() if value}
