"""Writes TFLite files: `operators` translates in floating point, and `passes` fuses the result into integers."""
