"""Commands that run, list and check accelerator plugins."""

import json
import os
from pathlib import Path
from typing import Annotated

from rackwise import InvalidArgumentError
from rackwise.addresses import default_state_folder
from rackwise.facts.names import check_name
from rackwise.text import enum_word
from rackwise.v1.device_pb2 import HEALTH_HEALTHY
from rackwise.v1.node_pb2 import Detection, GetDetectionRequest
from rackwise_cli.connection import ConnectedHere
from rackwise_cli.options.shared import LocalNode, Output
from rackwise_cli.output import Format, print_json, print_table, printable
from rackwise_cli.syntax import Argument, Option
from rackwise_cli.syntax.values import DURATION
from rackwise_server.commands import ServerGroup

plugins = ServerGroup("plugins", "Run, list and check accelerator plugins. Example: rackwise plugins list")

_STOP_SECONDS = 5.0


@plugins.command()
def serve(
    file: Annotated[Path, Argument(help="The generic plugin's YAML file.")],
    socket: Annotated[
        Path | None, Option("--plugin-socket", help="Where to listen. [default: plugins/FILE.sock in the state folder]")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the file as it is read, and stop.")] = False,
) -> None:
    """Run the generic plugin. Example: rackwise plugins serve fpga.yaml"""
    import asyncio
    import signal

    from pydantic import ValidationError

    from rackwise_cli.files.yaml_document import YamlDocument
    from rackwise_node.plugins import generic
    from rackwise_node.plugins.generic_config import FIELDS, GenericConfig

    async def run(path: Path) -> None:
        stopping = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        server = await generic.start(config, path)
        print(f"the plugin has {len(config.devices)} devices, and is ready on unix:{path.absolute()}", flush=True)
        await stopping.wait()
        await server.stop(_STOP_SECONDS)

    document = YamlDocument(file)
    try:
        config = GenericConfig.model_validate(document.content)
    except ValidationError as error:
        raise document.invalid(error, FIELDS) from None
    if dry_run:
        print(config.model_dump_json(indent=2, exclude_defaults=True))
        return
    state = Path(os.environ.get("RACKWISE_STATE") or default_state_folder())
    path = socket or state / "plugins" / f"{file.stem}.sock"
    check_name("the plugin's name, which is its socket's,", path.stem)
    if path.suffix != ".sock":
        raise InvalidArgumentError(f"--plugin-socket is {path}, but the node finds only names that end in .sock")
    try:
        for folder in (path.parent,) if socket else (state, path.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidArgumentError(f"cannot make {path.parent}: {error.strerror}") from None
    asyncio.run(run(path))


@plugins.command()
def check(
    socket: Annotated[Path, Argument(metavar="SOCKET", help="The running plugin's socket.")],
    timeout: Annotated[
        float, Option(value=DURATION, help="How long Allocate, Prepare, Reset and Release may each take.")
    ] = 120,
    output: Output = Format.TABLE,
) -> None:
    """Check a plugin against the contract. It prepares and resets devices. Example: rackwise plugins check fpga.sock"""
    from rackwise_node.plugins.conformance import examine

    if not socket.is_socket():
        raise InvalidArgumentError(f"{socket} is no socket: start the plugin first")
    results = []
    for result in examine(socket, timeout):
        results.append({"rule": result.rule, "problem": result.problem})
        if output is Format.TABLE:
            print(printable(f"fail  {result.rule}: {result.problem}" if result.problem else f"ok    {result.rule}"))
    if output is Format.JSON:
        print(json.dumps({"results": results}, indent=2))
    if any(each["problem"] for each in results):
        raise SystemExit(1)
    if output is Format.TABLE:
        print("The plugin conforms.")


@plugins.command("list")
def list_plugins(client: ConnectedHere, node: LocalNode = "", output: Output = Format.TABLE) -> None:
    """List the plugins that this host's node service has found. Example: rackwise plugins list"""
    detection = client.call(GetDetectionRequest(node=node)).detection
    probes = [probe for probe in detection.probes if probe.vendor.startswith("plugin ")]
    names = [probe.vendor.removeprefix("plugin ") for probe in probes]
    devices = {name: [each for each in detection.devices if each.kind and f".{name}." in each.uuid] for name in names}
    if output is Format.JSON:
        print_json(
            Detection(probes=probes, devices=[each for own in devices.values() for each in own]), always=["probes"]
        )
        return
    rows = (
        (
            name,
            enum_word(probe, "outcome"),
            len(devices[name]),
            sum(device.health == HEALTH_HEALTHY for device in devices[name]),
            ", ".join(dict.fromkeys(runtime for device in devices[name] for runtime in device.runtimes)),
            probe.detail or next((each.health_reason for each in devices[name] if each.health_reason), ""),
        )
        for name, probe in zip(names, probes, strict=True)
    )
    print_table(("plugin", "probe", "devices", "healthy", "runtimes", "detail"), rows, "No plugins.")
