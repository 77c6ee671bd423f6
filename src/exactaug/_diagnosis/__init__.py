"""Training and diagnosis of networks on the expectation."""
