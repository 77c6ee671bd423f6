"""Linear models fitted on the expectation, and their files."""
