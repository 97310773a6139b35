"""The OpenCL compiler: TVM writes the kernels, and a small C driver runs them. Runs in a worker; start at `entry`."""
