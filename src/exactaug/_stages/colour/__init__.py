"""Stages that change colours."""
