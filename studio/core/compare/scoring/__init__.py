"""Runs a model over labelled data, and counts its answers."""
