"""A secured `rackwise up` whose nodes run real processes, with an operator and a tenant each in a browser."""

import secrets
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import quote

import psutil
from playwright.sync_api import expect

from rackwise import Client, job
from tests.console.browser import Tab, open_tab
from tests.console.fleet import Fleet
from tests.deployments import write_fleet
from tests.node.workshop import USER
from tests.processes import Server, eventually, free_address, free_pair

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
TENANTS = [{"name": "research"}, {"name": "secret"}]


def racked(name, rack, labels=(), **fields):
    labels = {"site": "fra", "rack": rack, **dict(labels)}
    return {"name": name, "gpus": 2, "model": "L4", "power_limit_watts": 100, "labels": labels} | fields


def page_of(domain):
    return f"power/{quote(domain, safe='')}"


def notice(tab, text):
    expect(tab.page.locator("#notices")).to_contain_text(text)


def problem_beside(tab, label, text):
    field = tab.dialog.locator(".field").filter(has=tab.page.get_by_label(label, exact=True))
    expect(field.get_by_role("alert")).to_contain_text(text)


@dataclass
class Building:
    fleet: Fleet
    operator: Tab
    tenant: Tab
    peer_listen: str

    @property
    def admin(self):
        return self.fleet.admin

    @property
    def tabs(self):
        return self.operator, self.tenant

    def book(self, name, **fields):
        return self.admin.allocate(job(name, tenant="secret", grace=3600, **fields)).allocation

    def run(self, name, node):
        """Submits a job, and gives its process."""

        def process():
            return next((each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == command), None)

        command = ["sleep", f"300.{secrets.randbelow(10**9)}"]
        self.admin.submit(job(name, tenant="secret", grace=1), command, allowed_nodes=[node], requeue=False)
        return eventually(process, 60, 0.1)

    def end_every_job(self):
        for allocation in self.admin.list_allocations():
            self.admin.release(allocation)
        eventually(lambda: not list(self.admin.list_allocations()), 60)


@contextmanager
def open_building(chromium, folder, hardware, *settings):
    state, peer_listen = folder / "state", free_address()
    settings = ("execute=commands", f"execute_user={USER}", f"peer_listen={peer_listen}", *settings)
    arguments = ["up", "--simulate", write_fleet(folder, hardware | {"tenants": TENANTS}), "--state", state]
    arguments += ["--listen", free_pair(), *(f"--set={each}" for each in settings)]
    with Server(folder / "up.log", *arguments) as server, Client(server.wait_ready().address, state=state) as admin:
        fleet = Fleet(server, state, admin, None)
        with open_tab(chromium, fleet.url) as operator, open_tab(chromium, fleet.url) as tenant:
            operator.sign_in(fleet.token("olga", "operator"))
            tenant.sign_in(fleet.token("ana", "tenant-admin", "research"))
            yield Building(fleet, operator, tenant, peer_listen)
