"""The one reader of pictures."""
