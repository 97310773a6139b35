"""The fixed-point export wizard."""
