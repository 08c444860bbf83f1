"""What metrics cost on the 1,213-node Alibaba fleet, with four readings for each GPU: off, on, and scraped nonstop."""

import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import httpx

from benchmarks.setting import describe_machine, memory_mb, simulated, trace_fleet
from rackwise import Client, job
from tests.monitoring.scrapes import metrics_address, scrape_until
from tests.processes import Server, eventually

READINGS = {"power_watts": 90, "temperature_celsius": 41, "utilization_percent": 25, "memory_used_mib": 1000}
ROUNDS, GRANTS, SCRAPES = 8, 250, 3
REST_SECONDS = 5  # After which no answer is given again.


def _start(stack: ExitStack, fleet: dict[str, Any], *flags: str) -> tuple[Server, Client]:
    server, _ = stack.enter_context(simulated(fleet, "--insecure", *flags))
    client = stack.enter_context(Client(server.address, insecure=True))
    eventually(lambda: sum(1 for _ in client.list_verdicts()) == client.get_stats().total_devices, 600, 1)
    return server, client


def _time_scrapes(address: str, gpus: int) -> str:
    found = scrape_until(address, lambda found: found.value("rackwise_gpu_power_watts") == 90 * gpus)
    seconds = []
    for _ in range(SCRAPES):
        time.sleep(REST_SECONDS)
        seconds.append(httpx.get(f"http://{address}/metrics", timeout=60, trust_env=False).elapsed.total_seconds())
    return f"{len(found.samples)} series, {len(found.text) / 1e6:.1f} MB, {statistics.median(seconds):.2f} s"


@contextmanager
def _scraping(address: str) -> Iterator[None]:
    def keep_scraping() -> None:
        while not done.wait(0.1):
            http.get(f"http://{address}/metrics")

    done, scraper = threading.Event(), threading.Thread(target=keep_scraping)
    with httpx.Client(timeout=60, trust_env=False) as http:
        scraper.start()
        try:
            yield
        finally:
            done.set()
            scraper.join()


def _grant_ms(client: Client, name: str) -> float:
    start = time.perf_counter()
    client.allocate(job(name))
    return 1000 * (time.perf_counter() - start)


def main() -> None:
    nodes = trace_fleet()["nodes"]
    fleet = {"nodes": [node | {"readings": READINGS} for node in nodes]}
    with ExitStack() as stack:
        off, on = _start(stack, fleet), _start(stack, fleet, "--metrics-listen", "127.0.0.1:0")
        address = metrics_address(on[0])
        print(f"A scrape: {_time_scrapes(address, on[1].get_stats().total_devices)}")
        modes = {"off": off, "on": on, "scraped nonstop": on}
        latencies = {mode: list[float]() for mode in modes}
        for turn in range(ROUNDS):
            for mode, (_, client) in modes.items():
                with _scraping(address) if mode == "scraped nonstop" else nullcontext():
                    latencies[mode] += [_grant_ms(client, f"{mode} {turn} {index}") for index in range(GRANTS)]
        print(f"Allocate, one at a time, on {len(nodes)} nodes, in {ROUNDS} interleaved rounds. {describe_machine()}")
        print(f"{'metrics':<18}{'median':>10}{'p99':>10}{'memory':>10}")
        for mode, (server, _) in modes.items():
            median, p99 = statistics.median(latencies[mode]), statistics.quantiles(latencies[mode], n=100)[-1]
            print(f"{mode:<18}{median:>7.1f} ms{p99:>7.0f} ms{memory_mb(server):>7.0f} MB")


if __name__ == "__main__":
    main()
