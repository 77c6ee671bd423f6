"""Checking operations, and fusing them into passes."""
