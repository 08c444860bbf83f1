"""Starts a varied set of jobs on the demo's fleet, and shows what happened."""

import asyncio
import json
import sys
from contextlib import suppress

from rackwise import Allocation, AsyncClient, RackwiseError, job
from rackwise_cli.output import print_table
from rackwise_cli.text import allocation_text
from rackwise_cli.text.domain_text import print_domains

_READY_SECONDS = 20
_DAY = ["demo-train", "86400"]
_SUBMITTED = (
    *(job(f"pretrain-{n}", tenant="research", gpus=8, models="H100", cpu_milli=96_000) for n in (1, 2)),
    *(job(f"llm-{n}", tenant="research", gpus=8, models="H200") for n in (1, 2, 3, 4)),
)
_BOOKED = (
    job("pretrain-3", tenant="research", gpus=8, models="H100", cpu_milli=96_000),
    job("finetune", tenant="research", gpus=2, models="A100"),
    job("serve-small", tenant="apps", mig="small", models="A100"),
    job("serve-large", tenant="apps", mig="3g.20gb"),
    job("notebook", tenant="apps", compute_milli=250, models="L4"),
    job("embedder", tenant="apps", memory_mib=8_000, models="L4"),
    job("tokenize", tenant="apps", gpus=0, cpu_milli=16_000, host_memory_mib=65_536, selector="rack=r02"),
    job("render", tenant="outside", external=True, selector="rack=r02"),
    job("render-2", tenant="outside", external=True, models="L4"),
)


async def start_jobs(client: AsyncClient) -> list[RackwiseError]:
    """Gives the refusals. The last of the submitted jobs finds no room, and so waits."""
    for each in _SUBMITTED[:-1]:
        await client.submit(each, _DAY)
    await client.submit(job("chat", tenant="apps", models="L40S"), ["demo-serve"], replicas=2, ready_path="/healthz")
    sweep = job("sweep", tenant="research", models="L40S")
    await client.submit(sweep, ["demo-train", "30"], array=range(200), most_at_once=3)
    outcomes = await client.batch_allocate(_BOOKED)
    await client.submit(_SUBMITTED[-1], _DAY)
    # The commands that the demo prints must work at once.
    with suppress(TimeoutError):
        async with asyncio.timeout(_READY_SECONDS):
            while not await client.list_endpoints("chat", tenant="apps"):
                await asyncio.sleep(0.1)
    return [outcome for outcome in outcomes if not isinstance(outcome, Allocation)]


async def show(client: AsyncClient, address: str, refusals: list[RackwiseError]) -> None:
    stats = await client.get_stats()
    print(f"\nA simulated fleet of {stats.nodes} nodes and {stats.total_devices} GPUs. None of it is real hardware.")
    print("The submitted jobs are real processes, which only pretend to use their GPUs.\n")
    rows = [allocation_text.row(each)[1:6] async for each in client.list_allocations()]
    print_table(("tenant", "job", "state", "node", "gpus"), rows)
    for refusal in refusals:
        print(f"\nRefused ({refusal.reason}): {refusal.message}")
    print()
    print_domains([domain async for domain in client.list_domains() if domain.HasField("budget")])
    request, rackwise = json.dumps({"job": {"id": "mine", "gpus": 1, "models": ["A100"]}}), sys.argv[0]
    print("\nRack r03 shares its power: its chart, under Power in the console, shows the watts move.")
    print("Try, in another terminal:")
    print(f"  {rackwise} logs research/llm-1 -f --server {address}")
    print(f"  {rackwise} endpoints apps/chat --server {address}")
    print(f"  {rackwise} submit --server {address} --name trial --gpus 1 --model L40S -- demo-train 60")
    print(f"  grpcurl -plaintext -d '{request}' {address} rackwise.v1.SchedulerService/Allocate\n")
