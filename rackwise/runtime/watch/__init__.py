"""How one service follows another's state: the serving side, the mirror, and acknowledgements."""
