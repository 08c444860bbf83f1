"""Runs in the guest: `python -m tests.vm.pod KUBELET_FOLDER CARD`.

It books the card as the bridge does, has it prepared as a kubelet does, and prints the CDI device for the runtime.
"""

import sys
from pathlib import Path

import grpc

from rackwise import Client, job
from rackwise.facts.kubernetes import CLAIM
from rackwise_node.drivers.kubelet.wire import dra_pb2, dra_pb2_grpc, registration_pb2, registration_pb2_grpc

_CALL_SECONDS = 200


def main(folder, card):
    with Client(timeout_seconds=_CALL_SECONDS) as client:
        client.allocate(job("pod", uuids=[card], annotations={CLAIM: "claim"}))
    (socket,) = Path(folder, "plugins_registry").iterdir()
    with grpc.insecure_channel(f"unix:{socket}") as channel:
        plugin = registration_pb2_grpc.RegistrationStub(channel).GetInfo(registration_pb2.InfoRequest(), _CALL_SECONDS)
    with grpc.insecure_channel(f"unix:{plugin.endpoint}") as channel:
        request = dra_pb2.NodePrepareResourcesRequest(claims=[dra_pb2.Claim(uid="claim")])
        answer = dra_pb2_grpc.DRAPluginStub(channel).NodePrepareResources(request, _CALL_SECONDS).claims["claim"]
    if answer.error:
        sys.exit(answer.error)
    print(*answer.devices[0].cdi_device_ids)


if __name__ == "__main__":
    main(*sys.argv[1:])
