"""Readies and starts this host's executions, stops them with their allocations, and keeps their output."""

import asyncio
import hashlib
import logging
import shutil
import signal
import socket
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from rackwise.errors import FailedPreconditionError, NotFoundError, RackwiseError
from rackwise.facts.annotations import COMMANDS, IMAGES
from rackwise.facts.names import check_name
from rackwise.facts.workloads import MAIN_EXECUTION, check_workload
from rackwise.launchers import EXECUTION_GROUP
from rackwise.runtime.timing.clock import NS_PER_SECOND
from rackwise.runtime.timing.pulse import Pulse
from rackwise.v1 import execute_pb2 as pb
from rackwise.v1.accelerator_pb2 import CreateAcceleratorRequest
from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise.v1.job_pb2 import LIFETIME_ATTEMPT
from rackwise_node.agent.agent import Agent
from rackwise_node.containers import limits
from rackwise_node.containers.engine import PULL_SECONDS, Engine
from rackwise_node.containers.images import Images
from rackwise_node.drivers.accelerators import Accelerators
from rackwise_node.drivers.execution import plans
from rackwise_node.drivers.execution.container_start import container_start
from rackwise_node.drivers.execution.folder import ExecutionFolder
from rackwise_node.drivers.execution.policy import listed_program, user_for
from rackwise_node.drivers.execution.tenants import own_home, require_only_tenant, sandbox_for
from rackwise_node.processes.marks import signal_descendants
from rackwise_node.runner.driver import Driver
from rackwise_node.runner.hooks.control_group import oom_score_of, out_of_memory_message, workload_group
from rackwise_node.runner.journal import Kind
from rackwise_node.runner.shard import Prepared, Shard, Workload
from rackwise_node.settings import NodeSettings

log = logging.getLogger(__name__)

MAX_LIVE_PER_ALLOCATION = 16
MAX_KEPT = 100
"""Of each tenant, so that none pushes out another's."""
READY_SECONDS = 600.0 + PULL_SECONDS
"""How long one that is ready waits for the other shards."""

_POLL_SECONDS = 0.02
_REPORT_SECONDS = 1.0
_KILL_SECONDS = 1.0  # The runner goes first, since it ends MPS clients through their daemon.


class Executions(Driver):
    """The driver of the commands and images that this host runs for remote callers."""

    def __init__(self, agents: Mapping[str, Agent], settings: NodeSettings, state: Path, accelerators: Accelerators):
        self._agents, self._settings, self._accelerators = agents, settings, accelerators
        self.images = Images(Engine(settings.container_engine), settings.registry_logins, state)
        self._root = state.resolve() / "executions"
        found = (ExecutionFolder(path.parent) for path in self._root.glob("*/*/*/receipt.pb"))
        self._all = sorted((each for each in found if each.node in agents), key=lambda each: each.made_ns)
        self._open = [each for each in self._all if not each.is_reported]
        self._pulse = Pulse()

    def recover(self, node: str) -> Iterable[str]:
        return {each.allocation_id for each in self._open if each.node == node}

    def holds(self, shard: Shard) -> bool:
        return bool(self._of(shard.record.node, shard.id, ""))

    async def stop(self, shard: Shard, assigned: AssignedShard, grace_seconds: float) -> None:
        live, job = self._live(shard), assigned.job
        # Without a lease or a lifetime, nobody is known to be there, and its successor would hold its devices idle.
        if (
            job.requeue
            and not (job.lease.ToNanoseconds() or job.lifetime)
            and any(each.has("detached") for each in live)
        ):
            shard.note(declines_requeue=True)
        self._signal_each(live, "TERM", grace_seconds, assigned.end_message or "its allocation has ended")

    def withdraw(self, shard: Shard, reason: str) -> None:
        for execution in self._live(shard):
            execution.signal("CONT", _KILL_SECONDS, reason)  # A signal that harms nothing carries the reason.

    async def ready(self, node: str, request: pb.ExecuteRequest) -> pb.Rendezvous:
        """Does all that can fail, so that the shards start together or not at all."""
        if not self._of(node, request.allocation_id, request.execution_id):
            await self._ready(node, request)
        # A pull can take long, so it comes once the shard is claimed and held.
        if request.workload.image and not self.find(node, request.allocation_id, request.execution_id).has_begun:
            await self._image_id(self._agents[node], request)
        with socket.socket() as probe:
            probe.bind(("", 0))
            return pb.Rendezvous(
                address=self._settings.advertise_address or socket.gethostname(), port=probe.getsockname()[1]
            )

    async def start(self, node: str, order: pb.StartOrder) -> pb.ShardStart:
        request = order.execution
        execution = self.find(node, request.allocation_id, request.execution_id)
        if not execution.has_begun:
            agent, workload = self._agents[node], request.workload
            device = await self._cdi_device(agent, execution) if workload.image else ""
            if workload.image:
                workload.image = await self._image_id(agent, request)
            plan: dict[str, Any] = {}
            async with agent.runners.starting(execution.allocation_id, self._typed(agent, workload)) as (
                shard,
                prepared,
            ):
                if not execution.has_begun:
                    plan = self._plan(execution, order, shard, prepared, device)
                    plan["output"] = self._output_file(workload, prepared.assigned)
                    await execution.start(plan | {"timeout_seconds": request.timeout.ToTimedelta().total_seconds()})
            if "container" in plan:
                return await container_start(execution, self._accelerators.engine, plan["container"])
        return execution.started()

    async def write(self, node: str, request: pb.WriteInputRequest) -> pb.WriteInputResponse:
        return await self.find(node, request.allocation_id, request.execution_id).write(request)

    async def processes(self, node: str, allocation_id: str) -> set[int]:
        return await self._agents[node].runners.processes(allocation_id)

    async def read(self, node: str, order: pb.ReadOrder) -> pb.ShardOutput:
        execution = self.find(node, order.allocation_id, order.execution_id)
        return await execution.next_output(order.cursor, waits=order.waits)

    def signal(self, node: str, order: pb.SignalOrder) -> int:
        request = order.signal
        grace_seconds = request.grace.ToTimedelta().total_seconds() if request.HasField("grace") else None
        live = [each for each in self._of(node, request.allocation_id, request.execution_id) if not each.has_ended]
        if not request.validate_only:
            self._signal_each(live, request.signal or "TERM", grace_seconds, order.reason)
        return len(live)

    async def run(self, report: Callable[[pb.ReportExitRequest], Awaitable[None]]) -> NoReturn:
        async with asyncio.TaskGroup() as group:
            while True:
                await self._pulse.until(lambda: self._open)
                for execution in self._open.copy():
                    try:
                        if receipt := execution.receipt():
                            self._open.remove(execution)
                            execution.ended.set()
                            group.create_task(self._close(execution, receipt, report))
                        else:
                            self._tend(execution)
                    except OSError as error:
                        log.debug("cannot tend an execution", extra={"path": execution.path, "cause": error.strerror})
                await asyncio.sleep(_POLL_SECONDS)

    async def _ready(self, node: str, request: pb.ExecuteRequest) -> None:
        agent, workload, allocation_id = self._agents[node], request.workload, request.allocation_id
        check_name("allocation_id", allocation_id)
        check_name("execution_id", request.execution_id)
        if (kind := IMAGES if workload.image else COMMANDS) not in self._settings.execute:
            raise FailedPreconditionError(f"it does not run {kind} (execute)", reason="EXECUTE_OFF")
        job = (await agent.runners.allocation(allocation_id)).job
        check_workload(workload, job.nodes, is_submitted=job.lifetime == LIFETIME_ATTEMPT)
        if (programs := agent.machine.only_programs) is not None:
            listed_program(workload, programs)
        user = user_for(self._settings, job.tenant, job.user)
        if workload.image:
            plans.container_options(workload, AssignedShard(job=job, tenant=job.tenant), user, self._settings)
        async with agent.runners.starting(allocation_id, self._typed(agent, workload)) as (_, prepared):
            if self._of(node, allocation_id, request.execution_id):
                return
            # Listed programs are the node's own, so no tenant needs keeping from them.
            if not (workload.image or agent.groups.root or programs is not None):
                require_only_tenant(job.tenant, self._tenants_with_commands(), agent.groups.obstacle)
            if sum(not each.has_ended for each in self._of(node, allocation_id, "")) >= MAX_LIVE_PER_ALLOCATION:
                raise FailedPreconditionError(
                    f"the allocation runs {MAX_LIVE_PER_ALLOCATION} executions, which is the limit"
                )
            receipt, path = (
                pb.Receipt(devices=prepared.assigned.shard.devices, user=user.name),
                self._root / node / allocation_id,
            )
            execution = ExecutionFolder.make(
                path / request.execution_id, receipt, release_after=request.release_after, tenant=job.tenant
            )
            is_attempt = job.lifetime == LIFETIME_ATTEMPT and request.execution_id == MAIN_EXECUTION
            for flag in ("detached",) * request.detach + ("image",) * bool(workload.image) + ("attempt",) * is_attempt:
                (execution.path / flag).touch()
            self._all.append(execution)
            self._open.append(execution)
            self._pulse.fire()

    async def _image_id(self, agent: Agent, request: pb.ExecuteRequest) -> str:
        tenant = _assigned(agent, request.allocation_id).tenant
        return (await self.images.for_tenant(request.workload.image, tenant)).id

    async def _cdi_device(self, agent: Agent, execution: ExecutionFolder) -> str:
        assigned = _assigned(agent, execution.allocation_id)
        name = f"{assigned.allocation_id}.{assigned.rank}"
        wanted = CreateAcceleratorRequest(name=name, persistent_allocation_id=assigned.allocation_id)
        return (await self._accelerators.create(agent, wanted, warns=False)).cdi_device

    def _output_file(self, workload: pb.Workload, assigned: AssignedShard) -> dict[str, Any] | None:
        if not workload.output_path:
            return None
        user = user_for(self._settings, assigned.tenant, assigned.job.user)
        homes = (
            own_home(assigned.tenant, user, self._settings, self._root.with_name("homes"))
            if self._agents[assigned.shard.node].groups.root
            else {}
        )
        return plans.output_file(workload, assigned, user, homes)

    def _typed(self, agent: Agent, workload: pb.Workload) -> Workload:
        if not workload.image:
            return Workload(Kind.COMMAND, has_secrets=True, escrowed_secrets=dict(workload.escrowed_secrets))
        is_nested = limits.can_nest(self._accelerators.engine.command, agent.groups, self._settings)
        return Workload(
            Kind.CONTAINER, is_nested=is_nested, has_secrets=True, escrowed_secrets=dict(workload.escrowed_secrets)
        )

    def _plan(
        self, execution: ExecutionFolder, order: pb.StartOrder, shard: Shard, prepared: Prepared, device: str
    ) -> dict[str, Any]:
        assigned, secrets = prepared.assigned, prepared.secrets
        workload = plans.of_rank(order.execution.workload, assigned.rank)
        if (programs := self._agents[execution.node].machine.only_programs) is not None:
            workload, secrets = listed_program(workload, programs), {}
        user = user_for(self._settings, assigned.tenant, assigned.job.user)
        defaults = plans.rendezvous_variables(assigned, order.rendezvous) | plans.attempt_variables(assigned)
        digest = _digest(execution)
        if not workload.image:
            sandbox = sandbox_for(shard, assigned.tenant, user, self._settings, self._root.with_name("homes"))
            # Many programs need a home that they can write to. The host's /tmp would let others plant files in it.
            if sandbox and "/tmp" in sandbox["folders"] and not Path(user.home).is_dir():
                defaults["HOME"] = "/tmp"
            return plans.command_plan(workload, user, defaults, {**prepared.environment, **secrets}) | {
                "group": str(workload_group(shard.group, EXECUTION_GROUP + digest).path) if shard.group else "",
                "sandbox": sandbox,
                "oom_score": oom_score_of(assigned.job) if shard.group else 0,
                "out_of_memory": out_of_memory_message(assigned.job),
            }
        group = (
            workload_group(shard.group, EXECUTION_GROUP + digest)
            if shard.group and prepared.workload.is_nested
            else None
        )
        held = limits.nested_in(group, assigned.job) if group else limits.own_limits(assigned.job, assigned.shard)
        options = [f"--device={device}", *held, *plans.container_options(workload, assigned, user, self._settings)]
        name, engine = f"rackwise-{shard.id}.{assigned.rank}-{digest}", self._accelerators.engine.command
        return plans.image_plan(workload, engine, options, name, defaults, secrets, execution.path / "variables") | {
            "container_group": str(group.path) if group else "",
            "out_of_memory": out_of_memory_message(assigned.job),
        }

    def _signal_each(self, live: list[ExecutionFolder], name: str, grace_seconds: float | None, reason: str) -> None:
        """A job is released when its own execution ends, so in a stop that one waits for the others."""
        others = [each for each in live if not (each.id == MAIN_EXECUTION or each.has("release"))]
        for execution in live:
            outlasts = [] if execution in others else [each.id for each in others]
            self._signal(execution, name, grace_seconds, reason, outlasts)

    def _signal(
        self, execution: ExecutionFolder, name: str, grace_seconds: float | None, reason: str, outlasts: list[str]
    ) -> None:
        """An engine passes a signal to a container's first process alone, and a stop is for all."""
        shard, first = self._agents[execution.node].runners.shard(execution.allocation_id), None
        if shard and grace_seconds is not None and execution.has("container"):
            first = self._accelerators.first_process(shard, (execution.path / "container").read_text().strip())
        execution.signal("" if first else name, grace_seconds, reason, outlasts)
        if first:
            signal_descendants(first, signal.Signals[f"SIG{name}"])

    def _tend(self, execution: ExecutionFolder) -> None:
        if execution.is_lost():
            shard = self._agents[execution.node].runners.shard(execution.allocation_id)
            if shard and shard.group:  # Nothing could signal its processes any more, and its job may go on.
                (shard.group / (EXECUTION_GROUP + _digest(execution))).kill()
            execution.end("LOST", "its supervisor was killed, or its host restarted")
        elif not execution.has_begun and time.time_ns() - execution.made_ns > READY_SECONDS * NS_PER_SECOND:
            execution.end("LOST", "it was never started")

    def _live(self, shard: Shard) -> list[ExecutionFolder]:
        return [each for each in self._of(shard.record.node, shard.id, "") if not each.has_ended]

    def _tenants_with_commands(self) -> list[str]:
        commands = (each for each in self._open if not (each.has_ended or each.has("image")))
        shards = (self._agents[each.node].holdings.shard_of(each.allocation_id) for each in commands)
        return [assigned.tenant if assigned else "" for assigned in shards]

    async def _close(
        self, execution: ExecutionFolder, receipt: pb.Receipt, report: Callable[[pb.ReportExitRequest], Awaitable[None]]
    ) -> None:
        holdings = self._agents[execution.node].holdings
        request = pb.ReportExitRequest(
            node=execution.node,
            allocation_id=execution.allocation_id,
            execution_id=execution.id,
            exit_status=receipt.exit_status,
            release_after=execution.has("release"),
            was_stopped=receipt.outcome == pb.EXECUTION_OUTCOME_STOPPED,
        )
        while not execution.has("attempt") and (not holdings.has_heard or holdings.is_running(execution.allocation_id)):
            with suppress(RackwiseError):
                await report(request)
                break
            await asyncio.sleep(_REPORT_SECONDS)
        if receipt.outcome == pb.EXECUTION_OUTCOME_LOST and execution.has("container"):
            with suppress(OSError, RackwiseError):  # Its supervisor would have removed it.
                await self._accelerators.engine.remove((execution.path / "container").read_text().strip())
        with suppress(OSError):
            (execution.path / "variables").unlink(missing_ok=True)
            (execution.path / "reported").touch()
        execution.is_reported = True
        for old in [each for each in self._all if each.is_reported and each.tenant == execution.tenant][:-MAX_KEPT]:
            holdings = self._agents[old.node].holdings
            is_booked = not holdings.has_heard or holdings.shard_of(old.allocation_id)
            if not (is_booked and (old.has("release") or old.has("attempt"))):  # Or it could be started again.
                self._all.remove(old)
                shutil.rmtree(old.path, ignore_errors=True)
                with suppress(OSError):
                    old.path.parent.rmdir()

    def _of(self, node: str, allocation_id: str, execution_id: str) -> list[ExecutionFolder]:
        own = (each for each in self._all if (each.node, each.allocation_id) == (node, allocation_id))
        return [each for each in own if execution_id in ("", each.id)]

    def find(self, node: str, allocation_id: str, execution_id: str) -> ExecutionFolder:
        if not (found := self._of(node, allocation_id, execution_id)):
            raise NotFoundError(f"it has no such execution of {allocation_id}, or no longer keeps its output")
        return next((each for each in found if each.id == MAIN_EXECUTION), found[-1])


def _digest(execution: ExecutionFolder) -> str:
    return hashlib.sha256(execution.id.encode()).hexdigest()[:8]


def _assigned(agent: Agent, allocation_id: str) -> AssignedShard:
    if (assigned := agent.holdings.shard_of(allocation_id)) is None:
        raise FailedPreconditionError(f"allocation {allocation_id} has ended")
    return assigned
