"""The part that imports TensorFlow. It runs in a worker.

A source is loaded as a graph (`loading`, `keras_files`), the part to convert is chosen (`planning`), cut out and frozen
(`freezing`), checked (`safety`) and translated (`translation`). Nothing of the file is run before it is checked.
"""

import os

os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # a graphics card rounds differently, and would raise false alarms
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
os.environ.pop("TF_USE_LEGACY_KERAS", None)
