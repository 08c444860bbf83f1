"""Rule 16, judged from the limits that the cards really have.

`cards.py LOG ARGS` is the `rackwise` command with simulated cards that write each limit to LOG as they take it. They
refuse one now and then, and some of their node's confirmations get lost.
"""

import asyncio
import random
import sys
from pathlib import Path

BOOT = "boot"


def judge_limits(log, most_watts):
    """A card that has rebooted starts no work before it has a limit again, so it counts for the last that it had."""
    limits = {}
    for line in log.read_text().splitlines():
        if line != BOOT:
            uuid, watts = line.split()
            is_raise, limits[uuid] = int(watts) > limits.get(uuid, int(watts)), int(watts)
            if is_raise and sum(limits.values()) > most_watts:
                yield f"the shared limits added up to {sum(limits.values())} W, of {most_watts} W"


def _watch_the_cards(log):
    from rackwise.errors import UnavailableError
    from rackwise_node.assignment.scheduler_link import SchedulerLink
    from rackwise_node.backends.interface import BackendError
    from rackwise_node.backends.simulated import SimulatedBackend

    def set_power_limit(backend, uuid, watts):
        if random.random() < 0.03:
            raise BackendError("the driver refused the limit")
        really_set(backend, uuid, watts)
        print(uuid, watts, file=log)

    async def report_power(link, reports):
        if random.random() < 0.1:
            await asyncio.sleep(random.random())
            raise UnavailableError("the confirmation was lost")
        await really_report(link, reports)

    really_set, really_report = SimulatedBackend.set_power_limit, SchedulerLink.report_power
    SimulatedBackend.set_power_limit, SchedulerLink.report_power = set_power_limit, report_power
    print(BOOT, file=log)


if __name__ == "__main__":
    from rackwise_cli.main import main

    with Path(sys.argv.pop(1)).open("a", buffering=1) as opened:
        _watch_the_cards(opened)
        main()
