"""Keeps a task for each attempt in the nodes' assignments."""

import asyncio
import logging
from collections.abc import Mapping
from typing import NoReturn

from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise_node.agent.agent import Agent
from rackwise_node.assignment.scheduler_link import SchedulerLink
from rackwise_node.drivers.attempts.attempt import Attempt
from rackwise_node.drivers.execution.executions import Executions
from rackwise_node.runner.driver import Driver
from rackwise_node.runner.shard import Shard

log = logging.getLogger(__name__)

_LAST_REPORT_SECONDS = 3.0
_AGAIN_SECONDS = 1.0


class Attempts(Driver):
    """The driver of submitted jobs. Each runs as the execution `main` of its allocation."""

    def __init__(self, agents: Mapping[str, Agent], executions: Executions, scheduler: SchedulerLink) -> None:
        self._agents, self._executions, self._scheduler = agents, executions, scheduler
        self._tasks: dict[str, dict[str, asyncio.Task[None]]] = {node: {} for node in agents}

    def holds(self, shard: Shard) -> bool:
        return shard.id in self._tasks[shard.record.node]

    async def wait(self, shard: Shard) -> None:
        """So that the scheduler hears how it ended before it hears of the reset."""
        if task := self._tasks[shard.record.node].get(shard.id):
            await asyncio.wait([task], timeout=_LAST_REPORT_SECONDS)

    async def run(self, node: str) -> NoReturn:
        def has_news() -> bool:
            return agent.acceptance.owns_name and bool(new() or left())

        def new() -> list[AssignedShard]:
            return [
                each
                for each in holdings.assignment.shards
                if each.HasField("attempt") and each.allocation_id not in tasks
            ]

        def left() -> list[str]:
            return [key for key, task in tasks.items() if task.done() and holdings.shard_of(key) is None]

        agent, tasks = self._agents[node], self._tasks[node]
        holdings = agent.holdings
        async with asyncio.TaskGroup() as group:
            while True:
                await holdings.pulse.until(has_news)
                for key in left():
                    del tasks[key]
                for assigned in new():
                    tasks[assigned.allocation_id] = group.create_task(self._carry(agent, assigned))

    async def _carry(self, agent: Agent, assigned: AssignedShard) -> None:
        while agent.holdings.shard_of(assigned.allocation_id):
            try:
                await Attempt(agent, self._executions, self._scheduler, assigned).run()
                return
            except OSError as error:  # Its files say how far it has come, so it goes on from there.
                log.warning(
                    "cannot keep an attempt's files",
                    extra={"allocation": assigned.allocation_id, "cause": error.strerror},
                )
                await asyncio.sleep(_AGAIN_SECONDS)
