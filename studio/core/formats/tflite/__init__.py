"""TFLite (LiteRT) models, read with LiteRT's schema and without TensorFlow."""

LITERT = "LiteRT"  # the worker's name
