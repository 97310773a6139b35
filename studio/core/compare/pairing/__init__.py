"""Pairs the tensors of two models."""
