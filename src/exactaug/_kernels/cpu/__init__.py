"""The kernels in Numba. Each has the path, name and arguments of its reference."""
