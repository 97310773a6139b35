"""Model Studio. The public Python API is `studio.core`."""

__version__ = "0.1.0"
