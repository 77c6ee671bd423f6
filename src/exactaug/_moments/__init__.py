"""Means and covariances of what the stages produce."""
