"""Which pending jobs evict whom."""
