"""Statistics and validation of a model."""
