"""The socket that a kubelet finds and calls. A kubelet has no token, so only the service's own user may open it."""

import asyncio
import logging
import os
from pathlib import Path
from typing import Any

import grpc

from rackwise.errors import RackwiseError
from rackwise.facts.kubernetes import DRIVER
from rackwise.facts.names import clipped
from rackwise.runtime.server.listening import check_listen_address
from rackwise.runtime.startup import StartupError
from rackwise_node.drivers.kubelet.resource_claims import ResourceClaims
from rackwise_node.drivers.kubelet.wire import dra_pb2, dra_pb2_grpc, registration_pb2, registration_pb2_grpc

log = logging.getLogger(__name__)

MAX_CLAIMS_IN_A_CALL = 64
MAX_CALLS = 512


def plugin_socket(kubelet_folder: Path) -> Path:
    """Raises unless the plugin can listen there."""
    path = kubelet_folder.absolute() / "plugins_registry" / f"{DRIVER}.sock"
    if not path.parent.is_dir():
        raise StartupError(f"kubelet_folder is {kubelet_folder}, which has no plugins_registry: is it the kubelet's?")
    check_listen_address(f"unix:{path}", loopback_only=True)
    return path


async def serve_kubelet(socket: Path, claims: ResourceClaims) -> None:
    server = grpc.aio.server(maximum_concurrent_rpcs=MAX_CALLS)
    registration_pb2_grpc.add_RegistrationServicer_to_server(_Registration(socket), server)
    dra_pb2_grpc.add_DRAPluginServicer_to_server(_Plugin(claims), server)
    umask = os.umask(0o177)
    try:
        server.add_insecure_port(f"unix:{socket}")
    except RuntimeError:
        raise StartupError(f"cannot listen on {socket}") from None
    finally:
        os.umask(umask)
    await server.start()
    try:
        await asyncio.Future()
    finally:
        await server.stop(None)  # That removes the socket, by which the kubelet learns that the plugin has gone.


class _Registration(registration_pb2_grpc.RegistrationServicer):
    def __init__(self, socket: Path) -> None:
        self._socket = socket

    async def GetInfo(self, request: registration_pb2.InfoRequest, context: Any) -> registration_pb2.PluginInfo:
        return registration_pb2.PluginInfo(
            type="DRAPlugin", name=DRIVER, endpoint=str(self._socket), supported_versions=["v1.DRAPlugin"]
        )

    async def NotifyRegistrationStatus(
        self, request: registration_pb2.RegistrationStatus, context: Any
    ) -> registration_pb2.RegistrationStatusResponse:
        if request.plugin_registered:
            log.info("the kubelet has registered the DRA plugin")
        else:
            log.error("the kubelet refuses the DRA plugin", extra={"cause": clipped(request.error)})
        return registration_pb2.RegistrationStatusResponse()


class _Plugin(dra_pb2_grpc.DRAPluginServicer):
    def __init__(self, claims: ResourceClaims) -> None:
        self._claims = claims

    async def NodePrepareResources(
        self, request: dra_pb2.NodePrepareResourcesRequest, context: Any
    ) -> dra_pb2.NodePrepareResourcesResponse:
        response = dra_pb2.NodePrepareResourcesResponse()
        for uid in await _uids(request, context):
            try:
                devices = await self._claims.prepare(uid)
            except RackwiseError as error:
                response.claims[uid].error = error.message
            else:
                response.claims[uid].devices.extend(devices)
        return response

    async def NodeUnprepareResources(
        self, request: dra_pb2.NodeUnprepareResourcesRequest, context: Any
    ) -> dra_pb2.NodeUnprepareResourcesResponse:
        response = dra_pb2.NodeUnprepareResourcesResponse()
        for uid in await _uids(request, context):
            answer = response.claims.get_or_create(uid)
            try:
                self._claims.unprepare(uid)
            except RackwiseError as error:
                answer.error = error.message
        return response


async def _uids(
    request: dra_pb2.NodePrepareResourcesRequest | dra_pb2.NodeUnprepareResourcesRequest, context: Any
) -> list[str]:
    if len(request.claims) > MAX_CLAIMS_IN_A_CALL:
        problem = f"claims has {len(request.claims)} entries; the limit is {MAX_CLAIMS_IN_A_CALL}"
        await context.abort(grpc.StatusCode.INVALID_ARGUMENT, problem)
    return list(dict.fromkeys(claim.uid for claim in request.claims))
