"""Moves a budget's spare watts to the cards that would use them.

It is as pure as the planner, and serves the scheduler and `rackwise replay` alike. Others import only the names below.

controller.py  the facade: it lowers limits, hears their confirmations, and only then proposes raises
targets.py     the limits that the cards should have, and which of those are worth a change
levelling.py   max-min fair sharing under many budgets at once
budgets.py     what each budget leaves for the cards
meters.py      what hosts' and PDUs' meters show beyond the cards, steadied
demand.py      what each job would use, from its draw
held_back.py   for how long each job wanted more
cards.py       the cards that share power, as arrays
"""

from rackwise_scheduler.power_sharing.controller import Answer, Limit, PowerController, Raises, Summary
