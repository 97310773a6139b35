"""The convert wizard's page for MXNet."""

from studio.core.formats import Proposal
from studio.gui.wizards.source_page import SourcePage


class MxnetPage(SourcePage):
    def fill(self, proposal: Proposal) -> None:
        """The Python with MXNet is asked for with the check, which writing MXNet also needs."""
        self.add_findings(proposal)
        self.add_form(proposal, exclude=["mxnet_python"])
