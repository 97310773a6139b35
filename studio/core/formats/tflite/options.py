from studio.core.formats.channels_last import ChannelsLastOptions


class TFLiteOptions(ChannelsLastOptions):
    """A class of its own, because the options of all formats are joined as the bases of one class."""
