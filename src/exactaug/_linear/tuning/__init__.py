"""The search for strengths."""
