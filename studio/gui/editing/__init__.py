"""Editing in the window. Everything here only composes steps; the core applies them."""
