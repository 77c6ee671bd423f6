"""Which stages a network is fragile to, from what strength on, and on which images."""
