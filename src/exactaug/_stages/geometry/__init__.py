"""Stages that move pixels."""
