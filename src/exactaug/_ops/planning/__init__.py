"""Gathering operations into a plan, which one pass of a kernel then renders."""
