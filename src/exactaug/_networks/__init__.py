"""Calling a network, and averaging what it gives over views."""
