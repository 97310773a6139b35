"""The compiler's intermediate representation: operations on strided views of flat buffers."""
