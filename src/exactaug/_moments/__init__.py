"""Integration: the mean and covariance of what random operations produce."""
