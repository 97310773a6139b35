"""ncnn's two files, through its makers' converter pnnx."""
