"""The dialogs of the main tasks."""

# By format: the convert wizard's page for it, where the generated `SourcePage` is not enough.
SOURCE_PAGES: dict[str, str] = {
    "caffe": "studio.gui.wizards.caffe:CaffePage",
    "mxnet": "studio.gui.wizards.mxnet:MxnetPage",
    "pytorch": "studio.gui.wizards.pytorch.page:PyTorchPage",
    "tensorflow": "studio.gui.wizards.tensorflow:EndpointsPage",
    "tflite": "studio.gui.wizards.tensorflow:EndpointsPage",
}
