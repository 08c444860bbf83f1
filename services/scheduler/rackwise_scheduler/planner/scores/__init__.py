"""Packing policies: which of the nodes that fit a shard is best. Each pool has one, and preference.py applies it.

fragmentation.py   the default: keep the most room that coming jobs could use
best_fit.py        the fullest card and node; also which card of a node the default takes
emptiest.py        the opposite, which a pool calls `spread`
"""
