"""The picture interface: a library takes an image of any size, and gives the answer of its task."""
