"""The kernels in Triton. Those that are dispatched have their reference's path and arguments."""
