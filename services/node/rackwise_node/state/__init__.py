"""How the node keeps files in its state folder. Their names and formats are released."""
