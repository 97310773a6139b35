"""The dialogs of the main tasks."""

# By format: the convert wizard's page for it, where the generated `SourcePage` is not enough.
SOURCE_PAGES: dict[str, str] = {
    "pytorch": "studio.gui.wizards.pytorch.page:PyTorchPage",
}
