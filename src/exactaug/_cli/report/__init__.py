"""Studies and their page."""
