"""A plugin for any device that a list of paths and two commands can describe."""

import asyncio
import os
import re
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT
from typing import Any

import grpc
from pydantic import TypeAdapter

from rackwise.facts.names import clipped
from rackwise.facts.runtimes import supports
from rackwise.runtime.server.listening import check_listen_address
from rackwise.v1 import plugin_pb2 as pb
from rackwise.v1.plugin_pb2_grpc import PluginServiceServicer, add_PluginServiceServicer_to_server
from rackwise_node.plugins.generic_config import Device, GenericConfig
from rackwise_node.processes.children import Child
from rackwise_node.state.state_file import StateFile

Context = grpc.aio.ServicerContext[Any, Any]

_PLACEHOLDER = re.compile(r"\{(id|ids|path|paths|runtime|allocation)\}")
_QUOTED_BYTES = 300


@dataclass(frozen=True, slots=True)
class _Holder:
    allocation_id: str
    runtime: str
    prepared: bool = False


class GenericPlugin(PluginServiceServicer):
    """Who holds each device is kept in a file, so that a restart never prepares a device under a running job."""

    def __init__(self, config: GenericConfig, state: Path) -> None:
        self._config = config
        self._devices = {device.id: device for device in config.devices}
        self._file = StateFile(state, TypeAdapter(dict[str, _Holder]), "forget who holds the plugin's devices")
        self._holders = self._file.records
        self._locks = {name: asyncio.Lock() for name in self._devices}

    async def GetPluginStatus(self, request: pb.GetPluginStatusRequest, context: Context) -> pb.GetPluginStatusResponse:
        status = pb.GetPluginStatusResponse()
        for device in self._devices.values():
            status.devices.append(self._config.describe(device))
            paths = (*device.paths, *self._config.shared_paths)
            if absent := [path.host for path in paths if not os.path.exists(path.host)]:  # noqa: PTH110 - never raises
                status.devices[-1].trouble = f"{absent[0]} does not exist"
        return status

    async def Query(self, request: pb.QueryRequest, context: Context) -> pb.QueryResponse:
        return pb.QueryResponse(device_ids=[name for name in self._devices if self._runs(name, request.runtime)])

    async def Allocate(
        self, request: pb.PluginServiceAllocateRequest, context: Context
    ) -> pb.PluginServiceAllocateResponse:
        for grant in request.grants:
            await self._check_holder(grant.device_id, request.allocation_id, context)
            if grant.runtime and not self._runs(grant.device_id, grant.runtime):
                await context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"{grant.device_id} cannot run {grant.runtime}")
        for grant in request.grants:
            self._holders.setdefault(grant.device_id, _Holder(request.allocation_id, grant.runtime))
        self._file.save()
        return pb.PluginServiceAllocateResponse()

    async def Prepare(self, request: pb.PrepareRequest, context: Context) -> pb.PrepareResponse:
        config, holders = self._config, self._holders
        held = [
            name for name in self._devices if name in holders and holders[name].allocation_id == request.allocation_id
        ]
        if not held:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, f"{request.allocation_id} holds no device")
        mounts, environment = list(config.mounts), dict(config.environment)
        for name in held:
            async with self._locks[name]:
                holder = holders[name]
                if not holder.prepared:
                    await self._run(config.prepare, self._devices[name], holder, context)
                    self._note(name, replace(holder, prepared=True))
            offered = config.describe(self._devices[name]).runtimes
            served = (
                each for each in config.runtimes if each.name in offered and supports([each.name], holder.runtime)
            )
            if runtime := next(served, None):
                mounts += runtime.mounts
                environment |= runtime.environment
        paths = [path for name in held for path in self._devices[name].paths]
        words = {"ids": ",".join(held), "paths": ",".join(path.host for path in paths)}
        return pb.PrepareResponse(
            device_nodes=[path.message() for path in (*paths, *config.shared_paths)],
            mounts=[mount.message() for mount in dict.fromkeys(mounts)],
            environment={name: _filled(value, words) for name, value in environment.items()},
        )

    async def Reset(self, request: pb.ResetRequest, context: Context) -> pb.ResetResponse:
        name = request.device_id
        await self._check_holder(name, request.allocation_id, context)
        async with self._locks[name]:
            if holder := self._holders.get(name):
                self._note(name, replace(holder, prepared=False))
            await self._run(
                self._config.reset, self._devices[name], holder or _Holder(request.allocation_id, ""), context
            )
        return pb.ResetResponse()

    async def Release(
        self, request: pb.PluginServiceReleaseRequest, context: Context
    ) -> pb.PluginServiceReleaseResponse:
        if (holder := self._holders.get(request.device_id)) and holder.allocation_id == request.allocation_id:
            del self._holders[request.device_id]
            self._file.save()
        return pb.PluginServiceReleaseResponse()

    def _runs(self, name: str, runtime: str) -> bool:
        return supports(self._config.describe(self._devices[name]).runtimes, runtime)

    def _note(self, name: str, holder: _Holder) -> None:
        if name in self._holders:  # Unless it was released while a command ran.
            self._holders[name] = holder
            self._file.save()

    async def _check_holder(self, name: str, allocation_id: str, context: Context) -> None:
        if name not in self._devices:
            await context.abort(grpc.StatusCode.NOT_FOUND, f"there is no device {clipped(name)}")
        if (holder := self._holders.get(name)) and holder.allocation_id != allocation_id:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, f"{holder.allocation_id} holds {name}")

    async def _run(self, command: Sequence[str], device: Device, holder: _Holder, context: Context) -> None:
        words = {
            "id": device.id,
            "path": device.paths[0].host,
            "runtime": holder.runtime,
            "allocation": holder.allocation_id,
        }
        if command and (
            problem := await _failure_of([_filled(each, words) for each in command], self._config.timeout_seconds)
        ):
            await context.abort(grpc.StatusCode.INTERNAL, clipped(f"`{command[0]}` {problem}"))


async def start(config: GenericConfig, socket: Path) -> grpc.aio.Server:
    """Only this user and root can open the socket."""
    check_listen_address(address := f"unix:{socket.absolute()}", loopback_only=True)
    server = grpc.aio.server()
    add_PluginServiceServicer_to_server(GenericPlugin(config, socket.with_suffix(".json")), server)
    umask = os.umask(0o177)
    try:
        server.add_insecure_port(address)
    finally:
        os.umask(umask)
    await server.start()
    return server


def _filled(text: str, words: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: words.get(found[1], found[0]), text)


async def _failure_of(command: Sequence[str], timeout_seconds: float) -> str:
    try:
        process = await Child.start(
            command,
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        return f"cannot be started: {error.strerror}"
    said = b""
    try:
        async with asyncio.timeout(timeout_seconds):
            while chunk := await process.stdout.read(1 << 16):
                said = (said + chunk)[-_QUOTED_BYTES:]
            status = await process.wait()
    except BaseException as error:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        if isinstance(error, TimeoutError):
            return f"took more than {timeout_seconds:g} s, and was killed"
        raise
    return f"exited with status {status}: {said.decode(errors='replace').strip()}" if status else ""
