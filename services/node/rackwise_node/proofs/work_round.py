"""Does the proof of GPU on a node's idle cards, all at once. A card that a job is given drops out at once."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn

import grpc

from rackwise.gpu_work.rows import Shape
from rackwise.runtime.peers.channels import CALL_TIMEOUT_SECONDS
from rackwise.runtime.timing.clock import Clock
from rackwise.v1 import attestation_pb2 as pb
from rackwise_node.agent.agent import Agent
from rackwise_node.monitor.card import Card
from rackwise_node.monitor.health import Condition
from rackwise_node.proofs.hardware import nvidia_cards
from rackwise_node.proofs.worker_process import WorkerError, worker_on

if TYPE_CHECKING:
    from rackwise.v1.attestation_pb2_grpc import AttestationServiceAsyncStub

log = logging.getLogger(__name__)

REST_SECONDS = 300.0
"""A card whose worker failed is not offered again for this long."""


@dataclass(frozen=True, slots=True)
class _Entrant:
    challenge: pb.Challenge
    bound_nonce: bytes
    ready: asyncio.Event
    seed: asyncio.Future[bytes | None]


class WorkProver:
    def __init__(
        self,
        agent: Agent,
        stub: "AttestationServiceAsyncStub",
        submit: Callable[[Sequence[pb.Proof]], Awaitable[None]],
        command: Sequence[str],
        clock: Clock,
    ) -> None:
        self._agent, self._stub, self._submit, self._command, self._clock = agent, stub, submit, command, clock
        self._loans = agent.monitor.loans
        self._resting_until: dict[str, float] = {}

    def offered(self) -> list[str]:
        now = self._clock.monotonic()
        return [
            uuid
            for uuid, card in nvidia_cards(self._agent.monitor).items()
            if self._is_idle(card) and now >= self._resting_until.get(uuid, now)
        ]

    async def prove(self, challenges: Sequence[pb.Challenge], bound_nonces: Mapping[str, bytes]) -> None:
        loop = asyncio.get_running_loop()
        entrants = {
            each.device_uuid: _Entrant(each, bound_nonces[each.device_uuid], asyncio.Event(), loop.create_future())
            for each in challenges
        }
        async with asyncio.TaskGroup() as group:
            watcher = group.create_task(self._give_way_to_jobs(list(entrants)))
            cards = [group.create_task(self._take_part(entrant)) for entrant in entrants.values()]
            for entrant in entrants.values():
                await entrant.ready.wait()
            seeds = await self._start([each.challenge for uuid, each in entrants.items() if uuid in self._loans])
            for uuid, entrant in entrants.items():
                if not entrant.seed.done():
                    entrant.seed.set_result(seeds.get(uuid))
            await asyncio.wait(cards)
            watcher.cancel()
        # One to a call, for their size; and only now, so that judging one delays no other card's commitment.
        for card in cards:
            if not card.cancelled() and (proof := card.result()):
                await self._submit([proof])

    def _is_idle(self, card: Card) -> bool:
        facts, agent = card.facts, self._agent
        return (
            agent.acceptance.owns_name
            and agent.holdings.of_card(facts.uuid) == []
            and facts.uuid not in self._loans
            and card.sample is not None
            and card.sample.processes is not None
            and not (card.processes or card.unscrubbed)
            and card.health.status.condition is Condition.HEALTHY
            and (agent.proves_at_shared_limits or facts.uuid not in agent.limits.shared.ordered.watts)
            and bool(facts.memory_mib)
            and not (facts.mig and facts.mig.enabled)
        )

    async def _give_way_to_jobs(self, uuids: Sequence[str]) -> NoReturn:
        def wanted() -> list[str]:
            return [uuid for uuid in uuids if uuid in self._loans and self._agent.holdings.of_card(uuid)]

        while True:
            await self._agent.holdings.pulse.until(wanted)
            await self._loans.recall(wanted())

    async def _start(self, challenges: Sequence[pb.Challenge]) -> dict[str, bytes]:
        if challenges:
            with suppress(grpc.aio.AioRpcError):  # The next poll reports an outage.
                request = pb.StartWorkRequest(challenges=challenges)
                return dict((await self._stub.StartWork(request, timeout=CALL_TIMEOUT_SECONDS)).seeds)
        return {}

    async def _take_part(self, entrant: _Entrant) -> pb.Proof | None:
        uuid, monitor = entrant.challenge.device_uuid, self._agent.monitor
        try:
            if card := monitor.cards.get(uuid):
                await monitor.read(card)  # The last reading is seconds old.
            if not (card and self._is_idle(card)):
                return None
            with self._loans.lent(uuid):
                return await self._work(entrant, Shape.filling(card.facts.memory_mib or 0))
        except WorkerError as error:
            self._resting_until[uuid] = self._clock.monotonic() + REST_SECONDS
            log.warning("a card cannot do the proof of GPU", extra={"device": uuid, "cause": str(error)})
            return pb.Proof(challenge=entrant.challenge, error=str(error))
        except grpc.aio.AioRpcError:
            return None
        finally:
            entrant.ready.set()

    async def _work(self, entrant: _Entrant, shape: Shape) -> pb.Proof | None:
        challenge = entrant.challenge
        async with worker_on(challenge.device_uuid, self._command) as worker:
            await worker.take_memory(shape)
            entrant.ready.set()
            if (seed := await entrant.seed) is None:
                return None
            request = pb.CommitWorkRequest(challenge=challenge, root=await worker.compute(entrant.bound_nonce + seed))
            if not (sampled := (await self._stub.CommitWork(request, timeout=CALL_TIMEOUT_SECONDS)).sampled_rows):
                log.warning("a proof of GPU came too late to count", extra={"device": challenge.device_uuid})
                return None
            opened = await worker.open(sampled)
        return pb.Proof(challenge=challenge, rows=[pb.OpenedRow(row=row, path=path) for row, path in opened])
