"""Compiling models into libraries for a device."""
