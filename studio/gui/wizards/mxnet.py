"""The convert wizard's page for MXNet."""

from studio.core.formats import Proposal
from studio.gui.wizards.source_page import SourcePage


class MxnetPage(SourcePage):
    def fill(self, proposal: Proposal) -> None:
        """`mxnet_python` is shown with the check's options instead, since writing MXNet also needs it."""
        self.add_findings(proposal)
        self.add_form(proposal, exclude=["mxnet_python"])
