"""What stands between the augmentation and a linear model."""
