"""The console of `rackwise up` on the 1,213-node Alibaba fleet with 50,000 jobs: its pages and what they cost."""

import asyncio
import re
import shutil
import statistics
import time
from itertools import count
from typing import Any

from playwright.sync_api import Page, sync_playwright

from benchmarks.many_jobs import FULL_RACK, TAKES_SUBMISSIONS, fill, measure_searches
from benchmarks.setting import describe_machine, memory_mb, simulated, skip, trace_file, trace_fleet
from rackwise import AsyncClient, Client, Job, job
from rackwise.v1.job_search_pb2 import JobStatus, SearchJobsRequest
from tests.alibaba_trace import jobs
from tests.console.browser import launch
from tests.processes import Server

RACK_NODES, ROW_RACKS, SITE_ROWS = 8, 12, 7
VISITS, GRANT_SECONDS = 7, 20
# Each address, and something that only its finished page has.
PAGES = {
    "floor": ".rack",
    "power": "table[aria-label=Headroom]",
    "nodes": "table[aria-label=Nodes]",
    "nodes?domain=rack:r100": "table[aria-label=Nodes]",
    "nodes/openb-node-0700": "table[aria-label=GPUs]",
    "jobs": "table[aria-label=Jobs]",
    "jobs?state=waiting": "table[aria-label=Jobs]",
    "jobs?q=pod-0&sort=name": "table[aria-label=Jobs]",
    "pools": ".pools",
    "tenants": "table[aria-label=Tenants]",
    "usage": "table[aria-label=Usage]",
}
LEFT_OPEN = (("floor", 1), ("floor", 10), ("jobs", 10), ("jobs?state=waiting", 10))


def fleet_with_a_floor() -> dict[str, Any]:
    """The trace has no locations or power, so these are made up: 152 racks, each with a budget and two feeds."""
    fleet: dict[str, Any] = trace_fleet()
    budgets = {}
    for index, node in enumerate(fleet["nodes"]):
        rack = index // RACK_NODES
        site, row = f"dc{rack // ROW_RACKS // SITE_ROWS + 1}", str(rack // ROW_RACKS + 1)
        labels = {"site": site, "row": row, "rack": f"r{rack + 1}", "pdu": [f"p{row}a", f"p{row}b"]}
        labels |= TAKES_SUBMISSIONS if labels["rack"] == FULL_RACK else {}
        node |= {"labels": labels, "power_limit_watts": 300, "idle_watts": 400}
        budgets[rack] = {"domain": f"rack:{site}/{row}/r{rack + 1}", "cap_watts": 20_000}
    return fleet | {"budgets": list(budgets.values())}


def visit_ms(page: Page, address: str, finished: str) -> float:
    """From the change of address until the frame that shows the page."""
    page.evaluate("location.hash = '#/nowhere'")
    page.wait_for_selector(".empty")
    script = """async ([address, finished]) => {
        const began = performance.now();
        location.hash = `#/${address}`;
        do await new Promise(requestAnimationFrame); while (!document.querySelector(finished));
        await new Promise(setTimeout);
        return performance.now() - began;
    }"""
    return float(page.evaluate(script, [address, finished]))


def describe_grants(client: Client) -> str:
    until, times_ms = time.monotonic() + GRANT_SECONDS, []
    for index in count():
        if (began := time.monotonic()) > until:
            break
        grant = client.allocate(job(f"probe-{index}", gpus=1))
        times_ms.append(1000 * (time.monotonic() - began))
        grant.release()
    cuts = statistics.quantiles(times_ms, n=100)
    return f"{len(times_ms)} grants, median {cuts[49]:.1f} ms, 99% {cuts[98]:.1f} ms, slowest {max(times_ms):.0f} ms"


def measure(server: Server, client: Client, chromium: str) -> None:
    (url,) = re.findall(r"console is at (\S+)", server.output)
    totals = (each for each in client.call(SearchJobsRequest()).totals if each.count)
    print(*(f"{each.count} {JobStatus.Name(each.status).rpartition('_')[2].lower()}" for each in totals), sep=", ")
    print(f"No browser: {describe_grants(client)}; {memory_mb(server):.0f} MB")
    with sync_playwright() as playwright:
        browser = launch(playwright, chromium).new_context(viewport={"width": 1440, "height": 900})
        (page := browser.new_page()).goto(url)
        page.wait_for_selector(PAGES["floor"])
        for address, finished in PAGES.items():
            median_ms = statistics.median(visit_ms(page, address, finished) for _ in range(VISITS))
            print(f"{address:<26}{median_ms:>6.0f} ms")
        for address, tabs in LEFT_OPEN:
            for page in browser.pages:
                page.close()
            for _ in range(tabs):
                (page := browser.new_page()).goto(f"{url}#/{address}")
                page.wait_for_selector(PAGES[address])
            print(f"{address} open in {tabs}: {describe_grants(client)}; {memory_mb(server):.0f} MB")


async def filled(address: str, wanted: list[Job]) -> None:
    async with AsyncClient(address, insecure=True, timeout_seconds=600) as client:
        await fill(client, wanted)


def main() -> None:
    if not (chromium := shutil.which("chromium")):
        skip("chromium on PATH")
    print(describe_machine())
    wanted = jobs(trace_file("openb_pod_list_default.csv"))
    with simulated(fleet_with_a_floor(), "--insecure") as (server, _), Client(server.address, insecure=True) as client:
        asyncio.run(filled(server.address, wanted))
        measure(server, client, chromium)
    asyncio.run(measure_searches())


if __name__ == "__main__":
    main()
