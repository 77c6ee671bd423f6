"""Moments of a whole data set, over streams, folds and ranks."""
