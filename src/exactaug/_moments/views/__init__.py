"""Weighted copies of an image, made by the sampler's own operations."""
