"""Accumulating a data set over streams, folds and ranks."""
