"""`rackwise up` as a real process, with people at the command line and in Chromium."""

import io
import json
import re
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from rackwise import Client
from rackwise._sdk.contexts import read_contexts
from rackwise_cli.commands import device_flow
from tests.console.browser import open_tab
from tests.console.visitor import console_url
from tests.deployments import write_fleet
from tests.node.workshop import USER
from tests.processes import RACKWISE, Server, clean_environment, free_pair
from tests.secure import ONE_NODE
from tests.sign_in.identity_provider import CLIENT_SECRET

pytestmark = [pytest.mark.slow, pytest.mark.oidc]

GROUPS = [
    {"group": "ml", "tenant": "research"},
    {"group": "web", "tenant": "apps"},
    {"group": "ops", "role": "operator"},
]


@pytest.fixture(scope="module")
def head(tmp_path_factory, running):
    folder = tmp_path_factory.mktemp("head")
    (folder / "secret").write_text(f"{CLIENT_SECRET}\r\n")
    provider = {"issuer": running.issuer, "client_id": "rackwise", "client_secret_file": "secret"}
    fleet = ONE_NODE | {"tenants": [{"name": "research"}, {"name": "apps"}]}
    file, state = write_fleet(folder, fleet | {"sign_in": {"provider": provider, "groups": GROUPS}}), folder / "state"
    arguments = ("up", "--simulate", file, "--state", state, "--listen", free_pair())
    arguments += ("--set=execute=commands", f"--set=execute_user={USER}")
    with (
        Server(folder / "up.log", *arguments, environment={"RACKWISE_LOG_LEVEL": "debug"}) as server,
        Client(server.wait_ready().address, state=state) as admin,
    ):
        yield SimpleNamespace(
            file=file,
            admin=admin,
            url=console_url(server),
            login=("identity", "login", "-s", server.address, "--ca-file", state / "ca.pem"),
            as_admin=("-s", server.address, "--state", state),
        )
        assert '"level": "error"' not in server.output, server.output
        assert not any(secret in server.output for secret in (CLIENT_SECRET, *running.change()["issued"]))


@pytest.fixture(autouse=True)
def _afresh(head, provider, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    provider.change(redirectUris=[f"{head.url}/signed-in"])
    for each in list(head.admin.list_sign_ins()):
        head.admin.end_sign_ins(each.id)


@pytest.fixture
def login(cli, head, provider, monkeypatch):
    """The person opens the page as soon as the command shows it. `typed` comes from a terminal."""

    def run(name, *arguments, typed=None):
        def tell(text):
            print(text, file=sys.stderr)
            if url := re.search(r"http://\S+", text):
                provider.visit(url[0], name)

        stdin = io.TextIOWrapper(io.BytesIO((typed or "").encode()))
        monkeypatch.setattr(stdin, "isatty", lambda: typed is not None, raising=False)
        monkeypatch.setattr("sys.stdin", stdin)
        monkeypatch.setattr(device_flow, "_tell", tell)
        return cli(*head.login, *arguments)

    return run


def holders(head):
    return [each.holder for each in head.admin.list_sign_ins()]


def test_a_person_signs_in_works_and_signs_out_and_their_submitted_work_goes_on(cli, head, login):
    assert "You are research/ana (tenant-user, until" in login("ana").out
    key = read_contexts().named("127.0.0.1").token
    assert cli("allocate", "blocker", "--gpus", 4).status == 0
    assert cli("submit", "--name", "later", "--gpus", 1, "--", "true").status == 0
    (token,) = cli("sign-in", "token").rows()
    assert key.removeprefix("rw_key_") not in token
    listed = cli("sign-in", *head.as_admin).rows()[1].split()
    assert listed[1:5] == ["research/ana", "tenant-user", "ml", "device"]
    assert "is signed out" in cli("identity", "logout").out
    assert (holders(head), read_contexts().named("127.0.0.1").token) == ([], "")
    head.admin.release(head.admin.find_allocation("blocker", tenant="research"))
    head.admin.wait_submission("later", tenant="research")
    (record,) = cli("jobs", "later", "--tenant", "research", "-o", "json", *head.as_admin).json()["jobs"]
    assert (record["user"], record["state"]) == ("ana", "JOB_STATE_SUCCEEDED")


def test_a_person_with_a_choice_is_asked_or_told_the_flags(cli, login):
    unasked = login("olga")
    assert (unasked.status, "again with --role operator or --tenant research" in unasked.err) == (2, True)
    asked = login("bo", typed="7\nresearch\n")
    assert ("1  tenant-user in apps" in asked.err, "You are research/bo" in asked.out) == (True, True)
    assert "You are olga (operator" in login("olga", "--role", "operator").out
    assert "may not call" in cli("sign-in", "map", "ops", "--role", "admin").err


def test_a_refused_person_keeps_nothing_and_an_ended_one_is_told_what_to_do(cli, head, login):
    refused = login("eve")
    assert (refused.status, "`rackwise sign-in map`" in refused.err, read_contexts().by_name) == (1, True, {})
    assert login("ana", "--with-token", "--tenant", "research").status == login("ana", "--role", "boss").status == 2
    assert login("ana").status == 0
    assert "did you mean research/ana?" in cli("sign-in", "end", "ana", *head.as_admin).err
    assert cli("sign-in", "end", "research/ana", *head.as_admin).status == 0
    assert "Sign in again with `rackwise identity login` and --context 127.0.0.1" in cli("nodes").err
    assert cli("identity", "logout").err == ""


def test_the_commands_and_the_file_set_the_same_settings(cli, head, provider, tmp_path):
    def admin(*arguments):
        return cli(*arguments, *head.as_admin)

    assert "The sign-in settings are already as in the file." in admin("apply", "-f", head.file).out
    assert admin("sign-in", "set", "--max-age", "1d").rows() == ["~ sign-in max_age: 7d -> 1d"]
    assert admin("sign-in", "map", "it", "--role", "viewer").rows() == ["+ sign-in group 'it' over the fleet: viewer"]
    assert "did you mean group 'ml' in tenant research?" in admin("sign-in", "unmap", "ml").err
    off_loopback = provider.issuer.replace("127.0.0.1", "127.1")  # By the rule, though it is the same provider.
    assert "--issuer must start with https://" in admin("sign-in", "set", "--issuer", off_loopback).err
    for output in ("table", "json"):
        shown = admin("sign-in", "settings", "-o", output).out
        assert ("rackwise" in shown, "hush" in shown) == (True, False)
    tried = admin("apply", "-f", head.file, "--prune", "--dry-run", "-o", "json").json()["signIn"]["differences"]
    assert [each["subject"] for each in tried] == ["max_age", "group 'it' over the fleet"]
    assert "~ sign-in max_age: 1d -> 7d" in admin("apply", "-f", head.file, "--prune").rows()
    assert len(head.admin.get_sign_in_settings().settings.mappings) == len(GROUPS)
    file, new = tmp_path / "new.yaml", "tenants: [{name: new}]\nsign_in:\n  groups:\n    - {group: g, tenant: new}\n"
    file.write_text(new + "    - {group: h, tenant: new, role: admin}\n")
    assert "line 5: sign_in.groups[1].tenant is only for" in admin("apply", "-f", file).err
    assert "new" not in [each.tenant.name for each in head.admin.list_tenants()]
    file.write_text(new)
    assert "+ sign-in group 'g' in tenant new: tenant-user" in admin("apply", "-f", file).rows()
    file.write_text(new.replace("tenant: new", "tenant: nwe"))
    assert "line 4: there is no tenant nwe" in admin("apply", "-f", file).err
    file.write_text(new.replace("{name: new}", "{name: research}, {name: apps}"))
    assert "line 4: tenant new is pruned" in admin("apply", "-f", file, "--prune").err
    assert "new" in [each.tenant.name for each in head.admin.list_tenants()]


def at_provider(tab, name, button="Allow"):
    tab.page.get_by_label("Account").fill(f"id-{name}")
    tab.page.get_by_role("button", name=button).click()


@contextmanager
def back_from_provider(chromium, url, name, button="Allow"):
    with open_tab(chromium, url) as tab:
        tab.page.get_by_role("button", name="Sign in at 127.0.0.1").click()
        at_provider(tab, name, button)
        yield tab


@pytest.mark.browser
def test_the_device_flow_in_a_browser(chromium, head):
    command = [*RACKWISE, *map(str, head.login), "-o", "json"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env=clean_environment(), **pipes) as process:
        try:
            code = re.search(r"the code (\S+):", process.stderr.readline())[1]
            with open_tab(chromium, next(line for line in process.stderr if line.strip()).strip()) as tab:
                expect(tab.page.get_by_text(code)).to_be_visible()
                tab.page.get_by_role("button", name="Confirm").click()
                at_provider(tab, "ana")
                expect(tab.page.get_by_role("heading", name="Done")).to_be_visible()
            assert json.loads(process.communicate(timeout=60)[0])["credential"]["holder"] == "research/ana"
        finally:
            process.kill()


@pytest.mark.browser
def test_the_console_signs_in_lets_a_person_choose_keeps_their_place_and_signs_out(chromium, head):
    with back_from_provider(chromium, f"{head.url}/#/tenants", "bo") as tab:
        tab.fill(tab.main, {"Sign in to": "research (Tenant user)"})
        tab.press("Continue")
        expect(tab.page.get_by_text("research/bo")).to_be_visible()
        expect(tab.main.get_by_text("research", exact=True)).to_be_visible()
        assert tab.page.url == f"{head.url}/#/tenants"
        (credential,) = head.admin.list_sign_ins()
        assert credential.sign_in.end_time.seconds - credential.create_time.seconds <= 12 * 3600
        tab.page.reload()
        tab.page.get_by_role("button", name="Sign out").click()
        expect(tab.page.get_by_role("heading", name="Sign in")).to_be_visible()
        assert holders(head) == []


@pytest.mark.browser
def test_the_console_says_why_a_sign_in_fails_or_has_ended(chromium, head, provider):
    def start():
        tab.page.get_by_role("button", name="Sign in at 127.0.0.1").click()

    def says(words):
        expect(tab.page.get_by_role("alert").filter(has_text=words)).to_be_visible()

    with back_from_provider(chromium, head.url, "eve") as tab:
        says("is in no group that has access")
        tab.page.context.clear_cookies()
        start()
        expect(tab.page.get_by_label("Account")).to_be_visible()
        theirs = provider.visit(head.admin.begin_sign_in(redirect_uri=f"{head.url}/signed-in").url, "ana")
        tab.page.goto(f"{head.url}/signed-in?{theirs}")
        says("another state")
        tab.page.goto(f"{head.url}/signed-in?{theirs}")
        says("was not started in this tab")
        assert holders(head) == []
        start()
        at_provider(tab, "ana")
        expect(tab.page.get_by_text("research/ana")).to_be_visible()
        head.admin.end_sign_ins("research/ana")
        tab.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")  # The page refreshes at once.
        says("Your session has ended.")
        provider.change(answers={"/token": {"status": 503}})
        start()
        at_provider(tab, "ana")
        says("The identity provider answered with status 503")
