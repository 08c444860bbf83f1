"""The first OCI hook of every spec: `python -m rackwise_node.containers.hook SOCKET STATE NAME DIGEST`.

The engine runs it before each start, with the container's state on standard input. Its failure fails the start.
"""

import json
import os
import sys

os.environ.setdefault("GRPC_VERBOSITY", "NONE")

from rackwise import Client, RackwiseError
from rackwise.v1.accelerator_pb2 import AdmitContainerRequest

_CALL_SECONDS = 270.0
_RESTART_SECONDS = 20.0  # A start waits for a node service that is restarting.


def main(socket: str, state: str, name: str, digest: str) -> None:
    container = json.load(sys.stdin)
    request = AdmitContainerRequest(name=name, container_id=container["id"], pid=container["pid"], spec_digest=digest)
    try:
        with Client(
            context="", socket=socket, state=state, timeout_seconds=_CALL_SECONDS, retry_seconds=_RESTART_SECONDS
        ) as client:
            client.call(request)
    except RackwiseError as error:
        sys.exit(f"rackwise: {error.message}")


if __name__ == "__main__":
    main(*sys.argv[1:])
