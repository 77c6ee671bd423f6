"""What a draw means, as steps and operations, and how those run."""
