"""What every room stands on: checks, tensors, labels, distributions, pictures and files."""
