"""Runs a Caffe network without the converter, so that a conversion can be checked."""

OPENCV = "OpenCV"  # the worker's name
