"""The planner proposes where a shard goes, or says why it fits nowhere. It books nothing.

It is pure: no gRPC, protobuf, SQL or clock. A decision goes through these steps.

    fleet.py       the facts and bookings, as numpy columns with one row for each node
    rules/         which nodes and devices may serve a demand
    scores/        a cost for each node that may
    ranking.py     those costs, kept for each shape of demand, and redone only for rows that changed
    selection.py   the devices within the cheapest node
    power.py       whether every domain of that node has the watts
    explain.py     if no node is left: how many each rule turned away
"""
