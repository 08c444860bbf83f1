"""Finds a job's nodes and devices, and says why the others were passed over.

ranking.py       each node's cost, kept for each shape of shard, and redone only for rows that changed
rankings.py      those of the shapes that were asked for lately
shard_search.py  the cheapest node that has the power, which power.py and pricing.py work out
selection.py     the devices within that node, by links.py where several are wanted
gang.py          the same for each further shard, within one domain if the job asks
topology.py      which nodes lie closest together, by fewest_domains.py, in what segments and in what order
uniformity.py    the same for one model or vendor at a time, if those cards were unlike
job_search.py    the same at lower power limits if nothing else fits, and away from planned drains if it can be
explain.py       how many nodes each rule turned away, by tally.py, with examples.py
"""
