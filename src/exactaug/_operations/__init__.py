"""What a draw means, as plain data. Running and integrating know stages only through these."""
