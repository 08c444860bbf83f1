"""The fleet as numpy columns, with the caches that follow from it, and the only code that changes either."""
