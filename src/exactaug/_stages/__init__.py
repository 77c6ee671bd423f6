"""Stages: what turns random parameters into pixels."""
