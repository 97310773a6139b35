"""Turns a graph into boxes, groups and routes. Nothing here draws."""
