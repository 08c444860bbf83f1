"""The library that holds a job to its share of a card, and the files through which the node speaks to it."""
