"""The `exactaug` command."""
