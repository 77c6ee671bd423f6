"""Running operations on a batch and on whatever follows its images."""
