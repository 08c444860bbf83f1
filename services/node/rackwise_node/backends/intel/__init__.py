"""Intel cards, through xpu-smi."""
