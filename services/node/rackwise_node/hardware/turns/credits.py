"""Pure rules: what tasks earn and spend, and whose turn is next.

Credit is in seconds of the card. Among the tasks that want a card, each is owed its weight's part of every second, and
the one that has the card pays for all of it. So over time each gets that part, however long the turns are.
"""

from collections.abc import Sequence
from dataclasses import dataclass

BURST_TURNS = 2
"""How far an idle task's credit may rise above that of the tasks at work."""


@dataclass(slots=True, eq=False)
class Standing:
    cards: frozenset[str]
    weight: int
    turn_seconds: float
    credit: float = 0.0
    wants: bool = False  # It has work for its cards.
    running: bool = False  # It has them.
    turn_over: bool = False
    switching: bool = False


@dataclass(frozen=True, slots=True)
class Switch:
    incoming: Standing
    outgoing: tuple[Standing, ...]  # Empty if the cards are free, or the incoming task keeps them for another turn.


def rivals_of(task: Standing, tasks: Sequence[Standing]) -> list[Standing]:
    return [other for other in tasks if other is not task and other.cards & task.cards]


def first_credit(task: Standing, tasks: Sequence[Standing]) -> float:
    return max((rival.credit for rival in rivals_of(task, tasks) if rival.wants), default=0.0)


def charge(spender: Standing, tasks: Sequence[Standing], seconds: float) -> None:
    """For time in which it had its cards. Time that goes to a switch, or to no work, is nobody's."""
    for card in spender.cards if spender.wants and spender in tasks else ():
        own = [task for task in tasks if card in task.cards]
        weights = sum(task.weight for task in own if task.wants)
        highest = max(task.credit for task in own if task.wants)
        for task in own:
            part = seconds / len(task.cards)
            if task.wants:
                task.credit += part * (task.weight / weights - (task is spender))
            else:
                earned = part * task.weight / (weights + task.weight)
                task.credit = min(task.credit + earned, highest + BURST_TURNS * spender.turn_seconds)


def due_switches(tasks: Sequence[Standing]) -> list[Switch]:
    """The richest go first. One that must wait for a card keeps its others from the poorer, so it is never starved."""
    taken = {card for task in tasks if task.switching or (task.running and not task.turn_over) for card in task.cards}
    switches: list[Switch] = []
    for task in sorted((each for each in tasks if each.wants), key=lambda each: (-each.credit, each.running)):
        rivals = rivals_of(task, tasks)
        # A task that nobody waits for begins no new turn, so that one which wakes need not wait for its end.
        if not task.cards & taken and (not task.running or any(rival.wants or rival.running for rival in rivals)):
            outgoing = tuple(rival for rival in rivals if rival.running)
            if not any(rival.switching or any(rival in each.outgoing for each in switches) for rival in outgoing):
                switches.append(Switch(task, outgoing))
                taken.update(card for rival in outgoing for card in rival.cards)
        if not task.running or not task.cards & taken:
            taken |= task.cards
    return switches
