"""Gives the two sides of a comparison the same inputs, each in its own form."""
