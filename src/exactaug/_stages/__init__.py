"""Stages: distributions in, operations out."""
