"""Readers of the files that only these commands take. Each error names the file, the line and the cause."""
