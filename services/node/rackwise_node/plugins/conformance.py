"""Checks a running plugin against plugin.proto. It prepares and resets real devices, so they must be idle."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
from grpc import StatusCode

from rackwise.errors import InvalidArgumentError
from rackwise.v1 import plugin_pb2 as pb
from rackwise.v1.plugin_pb2_grpc import PluginServiceStub
from rackwise_node.plugins.answers import check_prepared, check_status
from rackwise_node.plugins.backend import QUICK_SECONDS, dial

_NO_RUNTIME = "rackwise.io/conformance/none:1.0"


@dataclass(frozen=True, slots=True)
class Result:
    rule: str
    problem: str = ""


class _BrokenError(Exception):
    pass


def examine(socket: Path, slow_seconds: float) -> Iterator[Result]:
    """Stops at the first rule that is broken, since each builds on those before it."""
    with dial(socket) as channel:
        trial = _Trial(PluginServiceStub(channel), slow_seconds)
        try:
            for rule, check in trial.rules():
                try:
                    check()
                except grpc.RpcError as error:
                    yield Result(rule, f"{error.code().name}: {error.details()}")
                    return
                except (_BrokenError, InvalidArgumentError) as error:
                    yield Result(rule, str(error))
                    return
                yield Result(rule)
        finally:
            trial.tidy()


class _Trial:
    def __init__(self, stub: PluginServiceStub, slow_seconds: float) -> None:
        self._stub, self._slow_seconds = stub, slow_seconds
        self._first, self._second = (f"conformance-{secrets.token_hex(4)}" for _ in range(2))
        self._devices: list[pb.PluginDevice] = []
        self._taken: set[tuple[str, str]] = set()

    def rules(self) -> Iterator[tuple[str, Callable[[], object]]]:
        yield "Status lists valid devices, the same each time", self._status
        yield "Query agrees with each device's runtimes", self._query
        yield "Allocate refuses an unknown device or runtime, and then takes nothing", self._bad_allocations
        yield (
            "Prepare is refused before Allocate",
            lambda: _refused(StatusCode.FAILED_PRECONDITION, self._prepare, self._first),
        )
        yield "Allocate can be repeated", self._allocating
        yield "Prepare gives valid paths and variables, the same each time", self._preparing
        yield "Another allocation cannot take, reset or release a held device", self._exclusion
        if len(self._devices) > 1:
            yield "Two allocations get different device nodes", self._separation
        yield "Reset and Release can be repeated", self._ending
        yield "A released device goes to the next allocation, and not to the last", self._reuse

    def tidy(self) -> None:
        for allocation_id, device_id in self._taken.copy():
            for step in (self._reset, self._release):
                with suppress(grpc.RpcError):
                    step(allocation_id, device_id)

    def _status(self) -> None:
        answers = [self._stub.GetPluginStatus(pb.GetPluginStatusRequest(), timeout=QUICK_SECONDS) for _ in range(2)]
        check_status(answers[0])
        _require(len({tuple(sorted(each.id for each in answer.devices)) for answer in answers}) == 1, "its ids changed")
        self._devices = [device for device in answers[0].devices if not (device.trouble or device.fault)]
        troubles = "".join(f"; {each.id}: {each.trouble or each.fault}" for each in answers[0].devices)
        _require(bool(self._devices), f"it has no healthy device to try{troubles}")

    def _query(self) -> None:
        for device in self._devices:
            for runtime in (*device.runtimes, *(each.partition(":")[0] for each in device.runtimes)):
                _require(device.id in self._running(runtime), f"it leaves {device.id} out for {runtime}")
        _require(not self._running(_NO_RUNTIME), f"it claims to run {_NO_RUNTIME}")

    def _bad_allocations(self) -> None:
        device, unknown = self._devices[0], pb.PluginDevice(id="no-such-device")
        _refused(
            StatusCode.INVALID_ARGUMENT,
            self._allocate,
            self._second,
            pb.PluginDevice(id=device.id, runtimes=[_NO_RUNTIME]),
        )
        _refused(StatusCode.NOT_FOUND, self._allocate, self._second, device, unknown)
        _refused(StatusCode.FAILED_PRECONDITION, self._prepare, self._second)

    def _allocating(self) -> None:
        for _ in range(2):
            self._allocate(self._first, self._devices[0])

    def _preparing(self) -> None:
        check_prepared(answer := self._prepare(self._first))
        _require(self._prepare(self._first) == answer, "the second answer differs")
        given = {node.host_path for node in answer.device_nodes}
        for other in self._devices[1:]:
            _require(given.isdisjoint(other.device_nodes), f"it gives a device node that it lists as {other.id}'s")

    def _exclusion(self) -> None:
        device = self._devices[0]
        _refused(StatusCode.FAILED_PRECONDITION, self._allocate, self._second, device)
        _refused(StatusCode.FAILED_PRECONDITION, self._reset, self._second, device.id)
        self._release(self._second, device.id)
        self._prepare(self._first)

    def _separation(self) -> None:
        self._allocate(self._second, self._devices[1])
        one, other = (
            {node.host_path for node in self._prepare(each).device_nodes} for each in (self._first, self._second)
        )
        _require(not (one or other) or bool(one - other and other - one), "one's nodes include all of the other's")
        self._reset(self._second, self._devices[1].id)
        self._release(self._second, self._devices[1].id)

    def _ending(self) -> None:
        for step in (self._reset, self._reset, self._release, self._release, self._reset):
            step(self._first, self._devices[0].id)

    def _reuse(self) -> None:
        _refused(StatusCode.FAILED_PRECONDITION, self._prepare, self._first)
        self._allocate(self._second, self._devices[0])
        check_prepared(self._prepare(self._second))

    def _running(self, runtime: str) -> list[str]:
        return list(self._stub.Query(pb.QueryRequest(runtime=runtime), timeout=QUICK_SECONDS).device_ids)

    def _allocate(self, allocation_id: str, *devices: pb.PluginDevice) -> None:
        grants = [pb.PluginGrant(device_id=each.id, runtime=next(iter(each.runtimes), "")) for each in devices]
        self._taken.update((allocation_id, each.id) for each in devices)
        self._stub.Allocate(
            pb.PluginServiceAllocateRequest(allocation_id=allocation_id, grants=grants), timeout=self._slow_seconds
        )

    def _prepare(self, allocation_id: str) -> pb.PrepareResponse:
        return self._stub.Prepare(pb.PrepareRequest(allocation_id=allocation_id), timeout=self._slow_seconds)

    def _reset(self, allocation_id: str, device_id: str) -> None:
        self._stub.Reset(pb.ResetRequest(allocation_id=allocation_id, device_id=device_id), timeout=self._slow_seconds)

    def _release(self, allocation_id: str, device_id: str) -> None:
        request = pb.PluginServiceReleaseRequest(allocation_id=allocation_id, device_id=device_id)
        self._stub.Release(request, timeout=self._slow_seconds)
        self._taken.discard((allocation_id, device_id))


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise _BrokenError(problem)


def _refused(code: StatusCode, call: Callable[..., object], *arguments: Any) -> None:
    name = call.__name__.strip("_").title()
    try:
        call(*arguments)
    except grpc.RpcError as error:
        _require(error.code() is code, f"{name} gave {error.code().name}, not {code.name}: {error.details()}")
    else:
        raise _BrokenError(f"{name} succeeded, where {code.name} is due")
