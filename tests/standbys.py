"""Rackwise as a fleet runs it: each service as several real processes on one PostgreSQL, with TLS and tokens."""

import json
import signal
from dataclasses import dataclass, field

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from rackwise import AsyncClient, Client
from rackwise.addresses import CHANNEL_OPTIONS, LEADER_HEALTH, LIVENESS_HEALTH, node_socket
from tests.deployments import SERVICES, write_fleet
from tests.processes import RACKWISE, Server, eventually, free_address


@dataclass(eq=False)
class Member:
    """One process of a service. With wires, all that it says and hears goes through them."""

    service: str
    number: int
    database: str
    listen: str = field(default_factory=free_address)
    peer_listen: str = field(default_factory=free_address)
    to_database: object = None
    for_callers: object = None
    for_peers: object = None
    server: Server | None = None
    starts: int = 0

    def __str__(self):
        return f"{self.service}-{self.number}"

    @property
    def address(self):
        return self.for_callers.address if self.for_callers else self.listen

    @property
    def peer_address(self):
        return self.for_peers.address if self.for_peers else self.peer_listen

    def signal(self, number):
        self.server.process.send_signal(number)


class Standbys:
    def __init__(self, folder, fleet, url, *, doubled=SERVICES, wires=None, program=RACKWISE, **settings):
        self.folder, self.state, self.url = folder, folder / "state", url
        self.members = [Member(each, number, url) for each in SERVICES for number in (1, 2)[: 1 + (each in doubled)]]
        self.node = Member("node", 1, url)
        self._fleet, self._program, self._settings = write_fleet(folder, fleet), program, settings
        self.node_program = program
        for member in self.members if wires else ():
            server = url.partition("@")[2].partition("/")[0]
            member.to_database, member.for_callers, member.for_peers = map(
                wires.to, (server, member.listen, member.peer_listen)
            )
            member.database = url.replace(server, member.to_database.address)

    def of(self, service):
        return [member for member in self.members if member.service == service]

    def addresses(self):
        return {service: ",".join(member.address for member in self.of(service)) for service in SERVICES}

    def start(self, member):
        peers = {service: ",".join(each.peer_address for each in self.of(service)) for service in SERVICES}
        settings = self._settings | self.addresses() | {"peer_addresses": json.dumps(peers)}
        own = ["--simulate", self._fleet]
        if member is not self.node:
            own = ["--listen", member.listen, "--database", member.database, f"--set=peer_listen={member.peer_listen}"]
        member.starts += 1
        member.server = Server(
            self.folder / f"{member}.{member.starts}.log",
            *("serve", member.service, "--state", self.state, *own),
            *(f"--set={key}={value}" for key, value in settings.items()),
            program=self.node_program if member is self.node else self._program,
        )

    def says(self, member, name):
        """Whether that name of its health service is SERVING. This goes round the wires."""
        if not (authority := self.state / "ca.pem").exists():
            return False
        trust = grpc.ssl_channel_credentials(authority.read_bytes())
        with grpc.secure_channel(member.listen, trust, CHANNEL_OPTIONS) as channel:
            try:
                answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=name), 1)
            except grpc.RpcError:
                return False
        return answer.status == answer.SERVING

    def leader(self, service, *, but=None, timeout_seconds=60):
        candidates = [member for member in self.of(service) if member is not but]
        return eventually(
            lambda: next((each for each in candidates if self.says(each, LEADER_HEALTH)), None), timeout_seconds, 0.1
        )

    def wait_until_up(self, *members):
        def is_up(member):
            assert member.server.process.poll() is None, f"{member} has stopped:\n{member.server.output[-3000:]}"
            return self.says(member, LIVENESS_HEALTH)

        for member in members or self.members:
            eventually(lambda member=member: is_up(member), 120, 0.1)

    def wait_until_it_grants(self):
        def caught_up():
            stats = client.get_stats()
            return stats.nodes and not stats.stale_views and not stats.silent_devices

        with self.client(retry_seconds=60) as client:
            eventually(caught_up, 120, 0.1)

    def client(self, kind=Client, **options):
        addresses = self.addresses()
        server = options.pop("server", addresses.pop("scheduler"))
        return kind(server, **addresses, state=self.state, socket=str(node_socket(self.state)), **options)

    def async_client(self, **options):
        return self.client(AsyncClient, **options)

    def logs(self):
        return {path.name: path.read_text() for path in sorted(self.folder.glob("*.log"))}

    def __enter__(self):
        try:
            for member in (*self.members, self.node):
                self.start(member)
            self.wait_until_up()
            self.node.server.wait_ready(600)
            self.wait_until_it_grants()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_exception):
        for member in (*self.members, self.node):
            if member.server:
                member.server.stop(signal.SIGKILL)
