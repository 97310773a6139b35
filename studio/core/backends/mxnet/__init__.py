"""Writes a model as an MXNet symbol and its weights."""
