"""Compares two models layer by layer, and finds the first layer at fault."""
