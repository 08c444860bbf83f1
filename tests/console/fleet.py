"""A secured `rackwise up` with two tenants, for a module's tests to share."""

from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rackwise import Client
from tests.console.visitor import console_url
from tests.deployments import write_fleet
from tests.processes import Server, free_pair


def _racked(name, rack, model="L4", gpus=2, **fields):
    labels = {"site": "fra", "row": "1", "rack": rack}
    return {"name": name, "gpus": gpus, "model": model, "power_limit_watts": 100, "labels": labels} | fields


# A test that changes hardware has some of its own, so that no test depends on another.
FLEET = {
    "nodes": [
        _racked("mig", "r1", "A100-40GB"),
        _racked("unproven", "r1", attestation="fail"),
        _racked("held", "r2"),
        _racked("serviced", "r3"),
        _racked("pooled", "r4", count=2, memory_mib=24_000),
        _racked("tight", "r5", "T4"),
        _racked("jobs", "r6", "V100", gpus=8),
        _racked("budgeted", "r7"),
        {"name": "loose", "gpus": 1, "model": "L4"},
    ],
    "budgets": [{"domain": "rack:r1", "cap_watts": 1000}, {"domain": "rack:r5", "cap_watts": 150}],
    "tenants": [{"name": "research", "quota": {"gpus": 16}}, {"name": "apps"}],
}


@dataclass
class Fleet:
    server: Server
    state: Path
    admin: Client
    had_web_stack_at_start: bool | None

    @property
    def url(self):
        return console_url(self.server)

    @property
    def admin_token(self):
        return (self.state / "admin.token").read_text().strip()

    def token(self, name, role, tenant=""):
        return self.admin.create_token(name, role, tenant=tenant).token


def has_web_stack(server):
    maps = Path(f"/proc/{server.process.pid}/maps")
    return "/aiohttp/" in maps.read_text() if maps.exists() else None


@contextmanager
def secured_fleet(folder, fleet=FLEET, *flags):
    state = folder / "state"
    arguments = ("up", "--simulate", write_fleet(folder, fleet), "--state", state, "--listen", free_pair(), *flags)
    with Server(folder / "up.log", *arguments) as server, Client(server.wait_ready().address, state=state) as admin:
        yield Fleet(server, state, admin, has_web_stack(server))
        assert '"level": "error"' not in server.output, server.output
