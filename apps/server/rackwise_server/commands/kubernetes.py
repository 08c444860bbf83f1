"""Commands of the Kubernetes bridge, whose libraries are an extra."""

import re
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from rackwise import InternalError, InvalidArgumentError
from rackwise.facts.names import quoted
from rackwise_cli.connection import ConnectionOptions, Server
from rackwise_cli.options.shared import pairs
from rackwise_cli.syntax import Option
from rackwise_cli.syntax.values import DURATION, LIFETIME
from rackwise_server.commands import ServerGroup

kubernetes = ServerGroup(
    "kubernetes", "Give a Kubernetes cluster's pods their GPUs. Example: rackwise kubernetes certificates"
)

_DAY_SECONDS = 86400
_NAME = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9._-]{0,61}[A-Za-z0-9])?")


class LogFormat(StrEnum):
    """How the Kubernetes bridge writes its log."""

    JSON = "json"
    TEXT = "text"


@kubernetes.command()
def bridge(
    tls: Annotated[Path, Option(metavar="FOLDER", help="Holds tls.crt, tls.key, and the scheduler's ca.crt.")],
    listen: Annotated[str, Option(metavar="HOST:PORT", help="Where the scheduler calls.")] = "127.0.0.1:7443",
    kubeconfig: Annotated[
        Path | None, Option(help="How to reach the cluster. [default: the pod's service account]")
    ] = None,
    scheduler_name: Annotated[str, Option(metavar="NAME", help="The schedulerName of the pods.")] = "rackwise",
    label: Annotated[
        list[str] | None,
        Option(
            "--carry-label", metavar="KEY=OWN_KEY", help="Carry this node label over, under Rackwise's key; repeat it."
        ),
    ] = None,
    bind_timeout: Annotated[
        float, Option(value=DURATION, help="A booking is released unless its pod is bound by then.")
    ] = 30,
    server: Server = None,
    log_format: Annotated[LogFormat, Option(help="How it writes its log.")] = LogFormat.JSON,
) -> None:
    """Run the bridge. Example: rackwise kubernetes bridge --tls /etc/rackwise/tls --listen 0.0.0.0:7443"""
    if not find_spec("kubernetes_asyncio"):
        raise InvalidArgumentError("the bridge needs the kubernetes extra: in a checkout, pip install '.[kubernetes]'")
    import asyncio
    import logging
    import signal
    from contextlib import suppress

    from rackwise.runtime.startup import raise_open_file_limit
    from rackwise.runtime.telemetry.logs import configure_logs
    from rackwise_kubernetes.bridge import BridgeSettings, run_bridge

    async def run() -> None:
        running = asyncio.create_task(
            run_bridge(settings, lambda at: print(f"the bridge is ready on {at}", flush=True))
        )
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, running.cancel)
        with suppress(asyncio.CancelledError):
            await running

    renamed = pairs("--carry-label", label)
    for flag, name in (("--scheduler-name", scheduler_name), *(("--carry-label", each) for each in renamed.values())):
        _check_name(flag, name)
    if kubeconfig and not kubeconfig.is_file():
        raise InvalidArgumentError(f"--kubeconfig is {kubeconfig}, which is not a file")
    if not bind_timeout:
        raise InvalidArgumentError("--bind-timeout must be more than 0")
    given = server or ConnectionOptions()
    settings = BridgeSettings(
        listen, tls, given.server, given.context, given.state_folder, kubeconfig, scheduler_name, renamed, bind_timeout
    )
    configure_logs("info", log_format)
    logging.getLogger("rackwise_kubernetes").setLevel(logging.INFO)
    raise_open_file_limit()
    try:
        asyncio.run(run())
    except ExceptionGroup as failures:
        logging.getLogger("rackwise").error("the bridge failed", exc_info=failures)
        raise InternalError(f"the bridge failed, so it stops: {failures.exceptions[0]!r}") from None


@kubernetes.command()
def certificates(
    namespace: Annotated[str, Option(help="The bridge's.")] = "rackwise",
    host: Annotated[list[str] | None, Option(help="Another name or address of the bridge; repeat it.")] = None,
    lifetime: Annotated[float, Option(value=LIFETIME, help="How long they last.")] = 730 * _DAY_SECONDS,
) -> None:
    """Print the Secrets for mutual TLS. Example: rackwise kubernetes certificates | kubectl apply -f -"""
    import yaml

    from rackwise_kubernetes.certificates import tls_secrets

    _check_name("--namespace", namespace)
    if not (days := int(lifetime // _DAY_SECONDS)):
        raise InvalidArgumentError("--lifetime must be at least 1d")
    print(yaml.safe_dump_all(tls_secrets(namespace, host or (), days)), end="")


def _check_name(flag: str, name: str) -> None:
    if not _NAME.fullmatch(name):
        raise InvalidArgumentError(f"{flag} has {quoted(name)}, but a name has 1 to 63 letters, digits and . _ -")
