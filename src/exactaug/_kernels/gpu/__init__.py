"""The kernels in Triton. Each has the path, name and arguments of its reference."""
