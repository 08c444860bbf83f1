"""The one place where the scheduler's state changes. Each class writes one kind of thing, and only they get the store.

Every method decides from memory and returns without waiting, so decisions never interleave. Whoever tells a caller
the result waits for the commit first.
"""
