"""Readers of the files that people write. Each error names the file, the line and the cause."""
