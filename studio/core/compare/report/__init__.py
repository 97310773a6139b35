"""A comparison as messages, tables, files and colours on a graph."""
