"""Fixed-point export for Athos, the secure inference compiler of EzPC."""
