"""Jobs in Chromium, as an operator and as a tenant, on a secured server whose nodes run real processes."""

# ruff: noqa: RUF001

import re

import psutil
import pytest
from playwright.sync_api import expect

from rackwise import Client, Workload, job
from rackwise.v1 import allocation_pb2 as states
from rackwise.v1 import submission_pb2 as pb
from rackwise_console.limits import PAGE_ROWS
from tests.console.browser import open_tab
from tests.console.fleet import Fleet
from tests.deployments import write_fleet
from tests.node.workshop import USER
from tests.processes import Server, eventually, free_pair

pytestmark = [pytest.mark.browser, pytest.mark.slow]

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
READINGS = {"utilization_percent": 87, "memory_used_mib": 2048, "power_watts": 310}
FLEET = {
    "nodes": [
        {"name": "big", "gpus": 4, "model": "A100-40GB", "power_limit_watts": 400, "readings": READINGS},
        {"name": "lone", "gpus": 1, "model": "T4", "memory_mib": 16384, "power_limit_watts": 70},
    ],
    "tenants": [{"name": "research"}, {"name": "apps"}],
}
SETTINGS = ("execute=commands", f"execute_user={USER}", "advertise_address=127.0.0.1", "monitor_seconds=1")
TICKING = "echo began; while :; do echo tick $((n+=1)); sleep 0.2; done"


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    state, flags = folder / "state", [f"--set={each}" for each in SETTINGS]
    arguments = ("up", "--simulate", write_fleet(folder, FLEET), "--state", state, "--listen", free_pair(), *flags)
    with Server(folder / "up.log", *arguments) as server, Client(server.wait_ready().address, state=state) as admin:
        yield Fleet(server, state, admin, None)
        assert '"level": "error"' not in server.output, server.output


@pytest.fixture(scope="module")
def anas_token(fleet):
    return fleet.token("ana", "tenant-user", "research")


@pytest.fixture(scope="module")
def anas_client(fleet, anas_token):
    with Client(fleet.server.address, state=fleet.state, token=anas_token) as client:
        yield client


@pytest.fixture(scope="module")
def ana(chromium, fleet, anas_token):
    with open_tab(chromium, fleet.url) as tab:
        tab.sign_in(anas_token)
        yield tab


@pytest.fixture(scope="module")
def operator(chromium, fleet):
    with open_tab(chromium, fleet.url) as tab:
        tab.sign_in(fleet.token("otto", "operator"))
        yield tab


@pytest.fixture(autouse=True)
def _end_everything(fleet, ana, operator):
    yield
    for tab in (ana, operator):
        tab.go("nowhere")
        assert tab.faults == []
    for submission_id in {each.submission_id for each in fleet.admin.list_jobs()}:
        fleet.admin.call(pb.StopSubmissionRequest(name=submission_id, grace={}))
    for allocation in reversed(list(fleet.admin.list_allocations())):
        fleet.admin.release(allocation)
    eventually(lambda: not list(fleet.admin.list_allocations()))


def controls(tab):
    return tab.main.locator(".heading").get_by_role("button")


def status(tab):
    return tab.main.locator(".heading .badge").first


def notice(tab):
    return tab.page.locator(".notice").last


def ticking(fleet, tab):
    """The job's processes, once the page shows what they print."""
    expect(tab.main.get_by_role("log")).to_contain_text("tick 1")
    found = []
    for process in psutil.process_iter(["cmdline", "environ"]):
        is_ours = (process.info["environ"] or {}).get("OF_FLEET") == str(fleet.state)
        found += [process] * (is_ours and TICKING in " ".join(process.info["cmdline"] or ()))
    assert found
    return found


def have_ended(processes):
    return not any(each.is_running() for each in processes)


def test_jobs_are_searched_sorted_and_counted_and_the_address_keeps_the_choice(fleet, operator):
    tab, names = operator, operator.main.get_by_role("rowheader").get_by_role("link")
    fleet.admin.allocate(job(f"find {MARKUP}", tenant="apps", models="T4"))
    fleet.admin.allocate(job("find-gone", tenant="research", user="bo", gpus=2)).release()
    for index in range(PAGE_ROWS + 2):
        fleet.admin.enqueue(job(f"find-{index:02}", tenant="research", models="T4"))
    tab.go("jobs")
    tab.fill(tab.main, {"Search": "FIND", "Active in": "1h"})
    expect(tab.main.get_by_role("navigation", name="Status")).to_contain_text("All 54Running 1Waiting 52")
    tab.open("Waiting 52")
    expect(names).to_have_text([f"find-{index:02}" for index in range(PAGE_ROWS)])
    expect(tab.row("find-49")).to_contain_text("No. 50 in the queue")
    fleet.admin.release(fleet.admin.find_allocation("find-00", tenant="research"))
    tab.open("Next")
    expect(names).to_have_text(["find-50", "find-51"])

    tab.open("All 54")
    tab.open("GPUs")
    expect(names.first).to_have_text("find-gone")
    address = tab.page.url
    tab.open("find-gone")
    expect(tab.main).to_contain_text(re.compile("Released by admin.*Ended.*Ran for"))
    expect(controls(tab)).to_have_count(0)
    tab.open("← Jobs")
    expect(tab.page).to_have_url(address)
    tab.page.reload()
    expect(tab.main.get_by_label("Search")).to_have_value("FIND")
    tab.fill(tab.main, {"Tenant": "apps"})
    tab.press("Filter")
    expect(names).to_have_text([f"find {MARKUP}"])
    tab.page.go_back()
    expect(tab.main.get_by_label("Tenant")).to_have_value("")
    expect(names).to_have_count(PAGE_ROWS)


def test_a_tenant_submits_follows_and_stops_a_job_and_its_process_ends(fleet, ana, operator):
    ana.go("jobs")
    ana.press("Submit a job")
    for fields, label, problem in (
        ({}, "Command", "Command is empty"),
        ({"Command": "echo a | wc"}, "Command", "no shell reads it"),
        ({"Command": "true", "Retries": "500"}, "Retries", "Retries "),
        ({"Retries": "", "GPUs per node": "1.5"}, "GPUs per node", "GPUs per node is '1.5'"),
    ):
        ana.submit("Submit", fields)
        expect(ana.dialog.locator(".field", has=ana.page.locator("[aria-invalid]"))).to_contain_text(problem)
        expect(ana.dialog.get_by_label(label, exact=True)).to_be_focused()
    ana.submit("Submit", {"GPUs per node": "5"})
    expect(ana.dialog.locator(".note.bad")).to_contain_text(re.compile(r"needs 5 GPUs.* has 4\.$"))
    expect(ana.dialog.locator(".note.bad")).to_be_in_viewport(ratio=1)
    command = f"""sh -c 'printf "\\033[31m%s\\n" "$0"; {TICKING}' '{MARKUP}'"""
    ana.dialog.get_by_text("Variables, folder and order").click()
    ana.fill(ana.dialog, {"Variables": f"OF_FLEET='{fleet.state}'"})
    ana.confirm("Submit", {"Command": command, "Name": "ticks", "GPUs per node": "1", "Models": "A100"})
    expect(notice(ana)).to_contain_text("Submitted ticks: 1 × A100")
    processes, log = ticking(fleet, ana), ana.main.get_by_role("log")
    assert (log.text_content().splitlines()[0], log.locator("*").count()) == (MARKUP, 0)
    expect(ana.main.get_by_role("table", name="Placement")).to_contain_text(re.compile("87%.*2 GiB.*400 W"))

    ana.press("Pause")
    paused = log.text_content()
    operator.go(ana.page.url.partition("#/")[2])
    expect(operator.main).to_contain_text("Only ana and the admins of tenant research may read its output")
    expect(controls(operator)).to_have_text(["Evict", "Stop"])
    assert "began" not in operator.main.text_content()
    assert log.text_content() == paused
    ana.press("Resume")
    expect(log).not_to_have_text(paused)

    expect(controls(ana)).to_have_text(["Submit again", "Stop"])
    ana.press("Stop")
    expect(ana.dialog).to_contain_text("ticks of research/ana runs with 1 × A100 on big")
    ana.confirm("Stop")
    eventually(lambda: have_ended(processes))
    for tab in (ana, operator):
        expect(status(tab)).to_have_text("Cancelled")
        expect(tab.main.get_by_role("table", name="Attempts")).to_contain_text(re.compile("by research/ana.*143"))
    ana.page.reload()
    expect(log).to_contain_text("began")


def test_an_operator_evicts_a_real_process_and_its_user_learns_who_did_and_why(fleet, ana, anas_client, operator):
    workload = Workload(command=["sh", "-c", TICKING], environment={"OF_FLEET": str(fleet.state)})
    stored = anas_client.submit(job("evicted", models="T4"), workload)
    ana.go(f"jobs/{stored.id}")
    processes = ticking(fleet, ana)
    operator.go("nodes/lone")
    operator.open("research/evicted")
    operator.press("Evict")
    operator.confirm("Evict", {"Reason": "make room"})
    expect(notice(operator)).to_contain_text("evicted must stop by")
    eventually(lambda: have_ended(processes))
    expect(status(ana)).to_have_text("Cancelled")
    expect(ana.main).to_contain_text("Evicted by otto: make room")


@pytest.mark.parametrize("is_submitted", [False, True])
def test_leave_the_queue_never_ends_a_job_that_started_meanwhile(fleet, ana, anas_client, is_submitted):
    def enqueue(name):
        asked = job(name, models="T4")
        return anas_client.submit(asked, ["sleep", "600"]) if is_submitted else anas_client.enqueue(asked)

    def runs():
        found = anas_client.find_allocation("first")
        return found.state == states.ALLOCATION_STATE_ACTIVE and found.attempt.HasField("start") == is_submitted

    def start_it_first(route):
        blocker.release()
        eventually(runs)
        route.continue_()

    blocker = fleet.admin.allocate(job("blocker", tenant="apps", models="T4"))
    first, second = enqueue("first"), enqueue("second")
    ana.go(f"jobs/{second.id}")
    expect(ana.main).to_contain_text("It is number 2 in its pool's queue")
    ana.press("Leave the queue")
    ana.confirm("Leave the queue")
    expect(notice(ana)).to_contain_text("second has left the queue")
    expect(status(ana)).to_have_text("Cancelled")

    # It starts after the dialog's own second look, so only the scheduler can refuse.
    ana.go(f"jobs/{first.id}")
    ana.press("Leave the queue")
    ana.page.route(re.compile("/actions/(stop|release)$"), start_it_first, times=1)
    ana.submit("Leave the queue")
    expect(ana.dialog).to_contain_text("has left the queue and started, so it was left as it is")
    assert runs()
    ana.press("Cancel", ana.dialog)
    if not is_submitted:
        ana.press("Release")
        ana.confirm("Release")
        expect(status(ana)).to_have_text("Released")


def test_an_array_is_one_row_and_is_submitted_again_with_nothing_lost(ana, anas_client):
    script = b"#!/bin/sh\necho attempt $RACKWISE_ATTEMPT of $SEED\nexit $((RACKWISE_ARRAY_INDEX * 3))\n"
    workload = pb.SubmitRequest(workload={"command": ["./sweep.sh"], "script": script, "environment": {"SEED": "a 'b"}})
    needs = job("sweep", memory_mib=5000, models="A100", annotations={"why": "tuning"}, selector="!noisy")
    first = anas_client.submit(needs, workload.workload, array=range(2), retries=1, backoff=0.1, timeout=600)
    ana.go("jobs?q=sweep")
    expect(ana.row("sweep")).to_contain_text(re.compile("Failed.*1 succeeded · 1 failed"))
    ana.open("sweep")
    ana.open("Failed 1")
    expect(ana.main.get_by_role("rowheader")).to_have_text(["sweep.1"])
    ana.open("sweep.1")
    expect(ana.main.get_by_role("row", name="Attempt 2")).to_contain_text(re.compile("big.*exited with status 3"))
    ana.open("Output of attempt 1")
    expect(ana.main.get_by_role("log")).to_have_text("attempt 1 of a 'b")

    ana.open("sweep")
    ana.press("Submit again")
    expect(ana.dialog.get_by_label("Memory", exact=True)).to_have_value("5000 MiB")
    ana.confirm("Submit", {"Array": "0-0"})
    expect(status(ana)).to_have_text("Succeeded")
    again = anas_client.get_submission("sweep")
    assert (again.job, again.backoff, again.timeout, again.retries) == (first.job, first.backoff, first.timeout, 1)
    assert anas_client.call(pb.ReadWorkloadRequest(name=again.id)).workload == workload.workload


def test_a_service_lists_its_endpoints_and_a_scale_checks_what_was_shown(ana, anas_client, operator):
    serve = "import os, socket, time; s = socket.create_server(('127.0.0.1', int(os.environ['PORT']))); time.sleep(600)"
    stored = anas_client.submit(
        job("web", compute_milli=250, models="A100"), ["python3", "-c", serve], replicas=1, port=0
    )
    ana.go(f"jobs/{stored.id}")
    expect(endpoints := ana.main.get_by_role("region", name="Endpoints").locator("code")).to_have_count(1)
    ana.press("Scale")
    ana.fill(ana.dialog, {"Replicas": "2"})
    expect(ana.dialog).to_contain_text("1 more will start")
    anas_client.call(pb.ScaleSubmissionRequest(name="web", replicas=3))
    ana.submit("Scale")
    expect(ana.dialog).to_contain_text(re.compile("1 will be stopped.*Nothing is done yet"))
    ana.confirm("Scale")
    expect(notice(ana)).to_contain_text("web is now set to 2 replicas")
    expect(endpoints).to_have_count(2)
    ana.open("web.0")
    expect(ana.main).to_contain_text("100 W booked for this job")

    operator.go("jobs?q=web")
    expect(operator.row("web")).to_contain_text(re.compile("Simulated.*2 of 2 ready"))
    operator.open("web")
    operator.press("Stop")
    operator.confirm("Stop")
    expect(status(ana)).to_have_text("Cancelled")


def test_an_operator_tries_submits_scales_and_ends_work_for_a_tenant(fleet, operator):
    tab, blocker = operator, fleet.admin.allocate(job("blocker", tenant="apps", models="T4"))
    tab.go("jobs")
    tab.press("Would this fit?")
    tab.fill(tab.dialog, {"Models": "T4", "Tenant": "apps"})
    expect(tab.dialog.get_by_role("status")).to_contain_text("It does not fit now")
    tab.press("Submit such a job", tab.dialog)
    tab.confirm("Submit", {"Command": "sleep 600", "Name": "late"})
    expect(status(tab)).to_have_text("Waiting")
    tab.press("Leave the queue")
    expect(tab.dialog).to_contain_text("late of apps/otto")
    tab.confirm("Leave the queue")
    expect(status(tab)).to_have_text("Cancelled")

    tab.press("Submit again")
    tab.dialog.get_by_text("An array, or a service").click()
    tab.submit("Submit", {"Replicas": "1", "Retries": "2"})
    expect(tab.problem("Retries")).to_contain_text("Retries must be empty for a service")
    tab.confirm("Submit", {"Retries": ""})
    expect(notice(tab)).to_contain_text("Submitted late: 1 replica")
    tab.press("Scale")
    tab.confirm("Scale", {"Replicas": "0"})
    expect(notice(tab)).to_contain_text("late is now set to 0 replicas")

    tab.go(f"jobs/{blocker.allocation.id}")
    expect(tab.main).to_contain_text(re.compile("SIM-lone-0.*Why it went there.*nodes considered"))
    tab.press("Evict")
    tab.confirm("Evict", {"Grace": "1h"})
    expect(status(tab)).to_have_text("Stopping")
    expect(controls(tab)).to_have_text(["Release"])
    tab.press("Release")
    expect(tab.dialog).to_contain_text("blocker of apps/admin runs with 1 × T4 on lone")
    blocker.release()
    tab.submit("Release")
    expect(tab.dialog).to_contain_text("Nothing was done, because blocker has already ended")


def test_a_tenants_page_leads_to_its_jobs_and_each_role_gets_only_its_own_controls(chromium, fleet, ana, anas_client):
    names = ana.main.get_by_role("rowheader").get_by_role("link")
    bos = fleet.admin.allocate(job("of-bo", tenant="research", user="bo", models="A100")).allocation
    fleet.admin.allocate(job("of-apps", tenant="apps", models="A100"))
    anas_client.submit(job("partly", models="T4"), ["sleep", "600"], array=range(3))
    eventually(lambda: anas_client.get_submission("partly").counts.running)
    for link, expected in (("2 running", ["partly", "of-bo"]), ("2 queued", ["partly"])):
        ana.go("tenants/research")
        ana.open(link)
        expect(names).to_have_text(expected)
    expect(ana.row("partly")).to_contain_text("1 running · 2 waitingNo. 1 in the queue")
    ana.go("jobs?state=running&user=bo")
    expect(names).to_have_text(["of-bo"])
    ana.open("of-bo")
    expect(status(ana)).to_have_text("Running")
    expect(controls(ana)).to_have_count(0)

    with open_tab(chromium, fleet.url) as viewer:
        viewer.sign_in(fleet.token("vera", "viewer"))
        viewer.page.set_viewport_size({"width": 390, "height": 700})
        for address in ("jobs", f"jobs/{bos.id}", f"jobs/{anas_client.get_submission('partly').id}"):
            viewer.go(address)
            expect(viewer.main.locator(".badge.running").first).to_be_visible()
            assert (set(controls(viewer).all_text_contents()) - {"Would this fit?"}, viewer.overflow()) == (set(), 0)


def test_would_this_fit_follows_the_form_and_the_fleet_names_the_card_and_books_nothing(fleet, ana):
    ana.page.set_viewport_size({"width": 390, "height": 600})
    ana.go("jobs")
    ana.press("Would this fit?")
    ana.dialog.get_by_text("More about where it runs").click()
    verdict = ana.dialog.get_by_role("status")
    for fields, answer in (
        ({"GPUs per node": "0.5", "Models": "T4"}, "1 × T4, MPS 50%, 8 GiB on lone, with 35 W as its own.SIM-lone-0"),
        ({"GPUs per node": "1", "As": "mig", "Models": "", "Profile or tier": "2g.10gb"}, "MIG 2g.10gb"),
        ({"Prefer within": "rack, rack"}, re.compile("cannot be checked.*Prefer within repeats rack")),
        ({"Prefer within": "", "Pool": "missing"}, "no pool missing"),
        ({"Pool": "", "As": "mps", "Models": "T4", "Memory": "10 GiB"}, "It fits now1 × T4"),
    ):
        ana.fill(ana.dialog, fields)
        expect(verdict).to_contain_text(answer)
        expect(verdict).to_be_in_viewport(ratio=0.9)
    assert list(fleet.admin.list_allocations()) == []
    fleet.admin.allocate(job("taken", tenant="apps", models="T4"))
    expect(verdict).to_contain_text("It does not fit now")
    ana.press("Submit such a job", ana.dialog)
    expect(ana.dialog.get_by_label("Memory", exact=True)).to_have_value("10 GiB")
    ana.page.set_viewport_size({"width": 1280, "height": 800})
