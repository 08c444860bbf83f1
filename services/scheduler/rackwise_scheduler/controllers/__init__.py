"""What acts without a call. Each controller reads the state, and is handed the writers that it needs."""
