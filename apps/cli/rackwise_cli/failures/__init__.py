"""What a command says when it fails."""
