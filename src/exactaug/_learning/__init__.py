"""Training and diagnosis on the expectation."""
