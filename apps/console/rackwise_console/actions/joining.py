"""The command that joins a new node."""

import json
import re
import shlex
from collections.abc import Mapping

from rackwise import AsyncClient
from rackwise.addresses import is_loopback, peer_address, split_addresses
from rackwise.errors import invalid_field
from rackwise.facts.names import check_name, quoted
from rackwise_console.plain import Json

_SERVICES = ("scheduler", "inventory", "facility", "attestation")
_HOST = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}|\[[0-9A-Fa-f:.]{2,45}\]")


async def join_command(client: AsyncClient, content: Json) -> Json:
    node, host = str(content.get("node", "")), str(content.get("host", ""))
    check_name("node", node)
    if host and not _HOST.fullmatch(host):
        raise invalid_field("host", f"is {quoted(host)}; write a name or an address, without a port")
    words = ["rackwise", "serve", "node", "--node-name", node, *address_flags(client.addresses, host)]
    if not client.credentials.token:
        return {"command": shlex.join([*words, "--insecure"])}
    made = await client.create_join_token([node])
    words += [*peer_flags(client.addresses, made.peer_addresses, host), "--join-token", made.join_token]
    return {"command": shlex.join(words), "expire_time": made.credential.expire_time.seconds}


def address_flags(addresses: Mapping[str, str], host: str) -> list[str]:
    seen = {service: _as_seen(addresses[service], host) for service in _SERVICES}
    if len(set(seen.values())) == 1:
        return ["--server", seen["scheduler"]]
    return [word for service in _SERVICES for word in (f"--{service}", seen[service])]


def peer_flags(addresses: Mapping[str, str], peers: Mapping[str, str], host: str) -> list[str]:
    """For the services that do not take certificates where a node looks by itself."""
    custom = {}
    for service in (each for each in _SERVICES if each in peers):
        usual = peer_address(addresses[service])
        if not _ports(peers[service]) <= _ports(usual):
            # Attestation calls its own process on loopback, which the console may know under a better name.
            own_host = usual.rpartition(":")[0] if is_loopback(peers[service]) and "," not in usual else ""
            custom[service] = _as_seen(peers[service], host or own_host)
    return ["--set", f"peer_addresses={json.dumps(custom)}"] if custom else []


def _as_seen(addresses: str, host: str) -> str:
    """The console may know the services under names that mean nothing on the new host."""
    return ",".join(f"{host}:{each.rpartition(':')[2]}" if host else each for each in split_addresses(addresses))


def _ports(addresses: str) -> set[str]:
    return {each.rpartition(":")[2] for each in split_addresses(addresses)}
