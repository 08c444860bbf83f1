"""Runs npm's oidc-provider on loopback, and signs in there as a person's browser would."""

import fcntl
import subprocess
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urljoin

import httpx
from bs4 import BeautifulSoup

from rackwise import IdentityProvider
from tests.processes import Server, free_address
from tests.programs import require_program

FOLDER = Path(__file__).with_name("provider")
CLIENT_SECRET = "hush: 100% + more"
REDIRECT_URI = "http://127.0.0.1/signed-in"
_GROUPS = {"ana": ["ml", "staff"], "bo": ["ml", "ml-leads", "web"], "olga": ["ops", "ml"], "eve": ["sales"]}


def _install():
    """Under a lock, since two test workers may come here at once."""
    lock_file, installed = FOLDER / "package-lock.json", FOLDER / "node_modules/.package-lock.json"
    with lock_file.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not installed.exists() or installed.stat().st_mtime < lock_file.stat().st_mtime:
            command = [require_program("npm"), "ci", "--no-audit", "--no-fund", "--ignore-scripts"]
            done = subprocess.run(command, cwd=FOLDER, capture_output=True, text=True, timeout=150)
            assert done.returncode == 0, done.stderr


class Provider:
    def __init__(self, issuer, control):
        self.issuer, self._control, self._people = issuer, control, {}

    def settings(self, **fields):
        usual = {"issuer": self.issuer, "client_id": "rackwise", "client_secret": CLIENT_SECRET}
        return IdentityProvider(**usual | fields)

    def change(self, **changes):
        """server.js says what can be changed."""
        return self._control.post("/", json=changes).json()

    def reset(self):
        self._people = {f"id-{name}": {"preferred_username": name, "groups": each} for name, each in _GROUPS.items()}
        self.change(reset=True, people=self._people)

    def set_person(self, name, **claims):
        self._people[f"id-{name}"] = self._people.get(f"id-{name}", {}) | claims
        self.change(people=self._people)

    def disable(self, name):
        del self._people[f"id-{name}"]
        self.change(people=self._people)

    def requests(self, path):
        return self.change()["requests"].get(path, 0)

    def visit(self, url, name, *, deny=False):
        """Submits each form on the way. Returns the query that the browser is sent back with, if it is."""
        typed = {"account": f"id-{name}"} | ({"deny": "yes"} if deny else {})
        with httpx.Client(trust_env=False, verify=False) as browser:  # No TLS is used, and its authorities load slowly.
            page = browser.get(url)
            while True:
                if page.next_request and not str(page.next_request.url).startswith(f"{self.issuer}/"):
                    return page.next_request.url.query.decode()
                if page.next_request:
                    page = browser.send(page.next_request)
                    continue
                form = BeautifulSoup(page.text, "html.parser").form
                if form is None or form.get("id") == "op.deviceInputForm":
                    assert deny or "Done" in page.text, page.text
                    return ""
                fields = {each["name"]: each.get("value", "") for each in form.find_all("input")}
                action = urljoin(str(page.url), form.get("action", ""))
                page = browser.post(action, data=typed if "account" in fields else fields)


@contextmanager
def running_provider(folder):
    node, address = require_program("node"), free_address()
    _install()
    with (
        Server(folder / "provider.log", address.partition(":")[2], program=(node, FOLDER / "server.js")) as server,
        httpx.Client(base_url=f"http://{server.wait_ready().address}", trust_env=False, timeout=60) as control,
    ):
        yield Provider(f"http://{address}", control)
