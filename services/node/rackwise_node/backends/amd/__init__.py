"""AMD cards: through amd-smi, or else rocm-smi."""
