"""The host's processes: starting one, and telling which allocation one belongs to."""
