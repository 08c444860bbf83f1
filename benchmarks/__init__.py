"""Benchmarks. Each compares within one run, on loopback, and stops by itself."""
