"""MXNet: a -symbol.json and a .params."""
