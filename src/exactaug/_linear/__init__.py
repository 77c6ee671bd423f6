"""Linear models of the expectation, their features and their file."""
