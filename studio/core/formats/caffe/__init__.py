"""Caffe: a .prototxt and a .caffemodel."""
