"""The kernels in plain torch. They define the meaning, carry gradients and serve any device."""
