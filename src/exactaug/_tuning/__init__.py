"""Learning which augmentation the data wants, and how strong."""
