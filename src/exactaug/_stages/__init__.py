"""Stages: laws in, operations out."""
