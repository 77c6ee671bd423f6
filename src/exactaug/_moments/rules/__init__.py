"""What each affine operation does to a mean and a covariance."""
