"""The class that calls a library, for the compiler's own trials."""

from studio.core.devices.loaded_library import LoadedLibrary

__all__ = ["LoadedLibrary"]
