"""The compiler's own form of a model: operations on strided views of flat buffers."""
