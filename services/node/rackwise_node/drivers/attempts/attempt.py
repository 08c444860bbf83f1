"""Takes one shard of an attempt from the assignment to its last report.

It starts at most once. The node makes its folder, says that it is prepared, and waits for the scheduler's stored word.
It starts only from a folder that it made since the host booted, and whose supervisor has not been started.
"""

import asyncio
import socket
import time
from contextlib import suppress

from rackwise.errors import DeadlineExceededError, NotFoundError, RackwiseError, UnavailableError
from rackwise.facts.names import clipped
from rackwise.facts.workloads import LEAST_KEPT_OUTPUT_BYTES, MAIN_EXECUTION, MAX_KEPT_OUTPUT_BYTES
from rackwise.runtime.messages import copy_of
from rackwise.v1 import allocation_pb2 as states
from rackwise.v1 import execute_pb2 as pb
from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise_node.agent.agent import Agent
from rackwise_node.assignment.scheduler_link import SchedulerLink
from rackwise_node.drivers.attempts.gpu_use import GpuUseMeter
from rackwise_node.drivers.attempts.readiness import Readiness
from rackwise_node.drivers.execution.executions import Executions
from rackwise_node.drivers.execution.folder import ExecutionFolder
from rackwise_node.supervisor.main import LOST_STATUS

OUTPUT_SECONDS = 10.0
"""How often the end of a running workload's output is sent, if there is more."""

_AGAIN_SECONDS = 0.5
_LOST = "MAY_HAVE_STARTED"
_PASSING = (UnavailableError, DeadlineExceededError)
_NO_FAULT_OF_THE_JOB = ("FOREIGN_USE", "DEVICE_FAILED", "NOT_ATTESTED")
_CAUSES = {
    pb.EXECUTION_OUTCOME_EXITED: states.END_CAUSE_EXITED,
    pb.EXECUTION_OUTCOME_TIMED_OUT: states.END_CAUSE_TIMEOUT,
    pb.EXECUTION_OUTCOME_STOPPED: states.END_CAUSE_STOPPED,
    pb.EXECUTION_OUTCOME_LOST: states.END_CAUSE_NODE_LOST,
    pb.EXECUTION_OUTCOME_OUT_OF_MEMORY: states.END_CAUSE_OUT_OF_MEMORY,
}


class Attempt:
    """One shard of one attempt of a submitted job."""

    def __init__(self, agent: Agent, executions: Executions, scheduler: SchedulerLink, assigned: AssignedShard) -> None:
        self._agent, self._executions, self._scheduler = agent, executions, scheduler
        self._id, self._node, self._terms = assigned.allocation_id, agent.machine.name, assigned.attempt
        self._assigned = assigned = agent.holdings.shard_of(self._id) or assigned
        self._run, self._sent_cursor = copy_of(assigned.shard.run), 0

    async def run(self) -> None:
        if self._run.state == states.RUN_STATE_ENDED:
            return
        while not ((execution := self._execution()) and execution.has_begun):
            try:
                await self._start()
            except RackwiseError as error:
                if self._is_active() and error.reason == "ONE_TENANT_ONLY":
                    await self._say_why_it_waits(clipped(error.message))
                    await asyncio.sleep(_AGAIN_SECONDS)
                elif self._is_active() and isinstance(error, _PASSING):
                    await asyncio.sleep(_AGAIN_SECONDS)
                elif not ((execution := self._execution()) and execution.has_begun):
                    await self._give_up(error, execution)
                    return
        await self._follow(execution)

    async def _say_why_it_waits(self, why: str) -> None:
        if not self._run.state and self._run.message != why:
            with suppress(RackwiseError):  # The next try says it again.
                await self._scheduler.report_run(self._node, self._id, states.ShardRun(message=why), None)
                self._run.message = why

    async def _start(self) -> None:
        execution, boot_id = self._execution(), self._agent.machine.boot_id
        if self._run.state and not (execution and execution.noted("boot") == boot_id):
            raise RackwiseError("its node has restarted, and cannot tell whether it had started", reason=_LOST)
        if not self._is_active():
            raise RackwiseError("its allocation has ended")
        request = await self._request()
        rendezvous = await self._executions.ready(self._node, request)
        execution = self._execution()
        assert execution is not None
        execution.note("boot", boot_id)
        if not self._run.state:
            self._run.ClearField("message")
            self._run.state, self._run.host, self._run.meeting_port = (
                states.RUN_STATE_PREPARED,
                rendezvous.address,
                rendezvous.port,
            )
        start = await self._report() or await self._word_to_start()
        rendezvous = pb.Rendezvous(address=start.host, port=start.meeting_port)
        started = await self._executions.start(self._node, pb.StartOrder(execution=request, rendezvous=rendezvous))
        if started.exit_status:
            execution.note("not-started", started.message or "it could not be started")

    async def _request(self) -> pb.ExecuteRequest:
        terms, workload = self._terms, await self._scheduler.attempt_workload(self._node, self._id)
        if terms.has_check and self._assigned.rank == 0:
            is_published = bool(workload.image) and self._assigned.job.nodes <= 1
            published = (
                each.host_port for each in workload.ports if each.container_port == terms.check_port and not each.udp
            )
            given = next(published, 0) if is_published else terms.check_port
            port = self._run.service_port = self._run.service_port or given or _free_port()
            workload.environment["PORT"] = str(terms.check_port or port)
            if is_published and not given:
                workload.ports.add(host_port=port, container_port=terms.check_port or port)
        return pb.ExecuteRequest(
            allocation_id=self._id, execution_id=MAIN_EXECUTION, workload=workload, timeout=terms.timeout
        )

    async def _word_to_start(self) -> states.AttemptStart:
        holdings = self._agent.holdings
        await holdings.pulse.until(lambda: not self._is_active() or self._now().attempt.HasField("start"))
        if not self._is_active():
            raise RackwiseError("its allocation has ended")
        return self._now().attempt.start

    async def _give_up(self, error: RackwiseError, execution: ExecutionFolder | None) -> None:
        run, cause = self._run, states.END_CAUSE_NOT_STARTED
        if error.reason == _LOST:
            cause = states.END_CAUSE_NODE_LOST
        elif error.reason in _NO_FAULT_OF_THE_JOB:
            cause = states.END_CAUSE_NODE_LOST
            with suppress(RackwiseError):  # It names the cause better, and either queues the job again.
                await self._scheduler.fail(self._node, self._id, clipped(error.message))
        elif not self._is_active() or error.reason == "NOT_ACTIVE":
            cause = states.END_CAUSE_STOPPED
        run.state, run.cause, run.exit_status, run.message = (
            states.RUN_STATE_ENDED,
            cause,
            LOST_STATUS,
            clipped(error.message),
        )
        if execution:
            if cause == states.END_CAUSE_NOT_STARTED:
                execution.note("not-started", run.message)
            execution.end("STOPPED" if cause == states.END_CAUSE_STOPPED else "LOST", run.message)
        await self._report_for_good()

    async def _follow(self, execution: ExecutionFolder) -> None:
        run, meter = self._run, GpuUseMeter(self._agent.monitor.cards, self._assigned, execution)
        run.fallback_directory = clipped(execution.started().fallback_directory)
        async with asyncio.TaskGroup() as group:
            if not (execution.has_ended or execution.has("not-started")):
                run.state = states.RUN_STATE_STARTED
                reporting = group.create_task(self._keep_reporting(execution, meter))
                await execution.ended.wait()
                reporting.cancel()
        await execution.ended.wait()
        receipt = execution.receipt()
        assert receipt is not None
        run.state, run.ready, run.exit_status = states.RUN_STATE_ENDED, False, receipt.exit_status
        failure = execution.noted("not-started") or execution.started().message
        run.cause = states.END_CAUSE_NOT_STARTED if failure else _CAUSES[receipt.outcome]
        run.message = clipped(failure or receipt.message)
        if run.cause == states.END_CAUSE_EXITED and run.exit_status and (fault := await self._fault()):
            run.cause, run.message = states.END_CAUSE_HARDWARE_FAULT, clipped(fault)
        meter.read()
        if meter.use.readings:
            run.gpu_use.CopyFrom(meter.use)
        await self._report_for_good(execution)

    async def _fault(self) -> str:
        """A card's fault crashes its job at once, and the next reading would come too late to say so."""
        monitor = self._agent.monitor
        cards = [monitor.cards[each.uuid] for each in self._assigned.shard.devices if each.uuid in monitor.cards]
        await asyncio.gather(*(monitor.read(card) for card in cards if card.takes_readings))
        failed = next((card for card in cards if card.health.status.fault_id), None)
        return f"{failed.facts.uuid} is quarantined: {failed.health.status.reason}" if failed else ""

    async def _keep_reporting(self, execution: ExecutionFolder, meter: GpuUseMeter) -> None:
        run, reported, output_at = self._run, states.ShardRun(), time.monotonic() + OUTPUT_SECONDS
        readiness = Readiness(self._agent.runners, self._id, self._terms, run) if run.service_port else None
        while True:
            is_output_due = time.monotonic() >= output_at
            if run != reported or is_output_due:
                with suppress(RackwiseError):
                    output = await self._new_output(execution) if is_output_due else None
                    if run != reported or output:
                        await self._report(output)
                    reported = copy_of(run)
                    output_at = time.monotonic() + OUTPUT_SECONDS if is_output_due else output_at
            meter.read()
            await asyncio.sleep(readiness.pause_seconds if readiness else _AGAIN_SECONDS)
            if readiness:
                run.ready = await readiness.check()

    async def _report_for_good(self, execution: ExecutionFolder | None = None) -> None:
        output = await self._new_output(execution) if execution else None
        while True:
            try:
                await self._agent.shares.report_now(self._id)
                await self._report(output)
            except NotFoundError:
                return
            except RackwiseError as error:  # Until it has heard, the scheduler takes the job to be running.
                if not (isinstance(error, _PASSING) or self._is_active()):
                    return
                await asyncio.sleep(_AGAIN_SECONDS)
            else:
                return

    async def _report(self, output: pb.ShardOutput | None = None) -> states.AttemptStart | None:
        start = await self._scheduler.report_run(self._node, self._id, self._run, output)
        self._sent_cursor = output.cursor if output else self._sent_cursor
        return start

    async def _new_output(self, execution: ExecutionFolder) -> pb.ShardOutput | None:
        most_bytes = max(MAX_KEPT_OUTPUT_BYTES // max(self._assigned.job.nodes, 1), LEAST_KEPT_OUTPUT_BYTES)
        output = await asyncio.to_thread(execution.tail, most_bytes)
        return output if output.chunks and output.cursor != self._sent_cursor else None

    def _execution(self) -> ExecutionFolder | None:
        with suppress(NotFoundError):
            return self._executions.find(self._node, self._id, MAIN_EXECUTION)
        return None

    def _now(self) -> AssignedShard:
        return self._agent.holdings.shard_of(self._id) or AssignedShard()

    def _is_active(self) -> bool:
        is_forgotten = self._id in self._agent.holdings.forgotten
        return self._now().allocation_state == states.ALLOCATION_STATE_ACTIVE and not is_forgotten


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])
