"""Places a varied set of jobs on the demo's simulated fleet, and shows what happened."""

import json
import sys
from pathlib import Path

from rackwise import Allocation, AsyncClient, job
from rackwise_cli.output import print_table
from rackwise_cli.text import allocation_text
from rackwise_cli.text.domain_text import print_domains

FLEET_FILE = Path(__file__).with_name("demo-fleet.yaml")

_JOBS = (
    job("pretrain-1", tenant="research", gpus=8, models="H100", cpu_milli=96_000),
    job("pretrain-2", tenant="research", gpus=8, models="H100", cpu_milli=96_000),
    job("pretrain-3", tenant="research", gpus=8, models="H100", cpu_milli=96_000),
    job("finetune", tenant="research", gpus=2, min_memory_mib=40_000),
    job("serve-small", tenant="apps", mig="small", models="A100"),
    job("serve-large", tenant="apps", mig="3g.20gb"),
    job("notebook", tenant="apps", compute_milli=250, models="L4"),
    job("embedder", tenant="apps", memory_mib=8_000),
    job("tokenize", tenant="apps", gpus=0, cpu_milli=16_000, host_memory_mib=65_536),
    job("render", tenant="outside", external=True, selector="rack=r02"),
    job("render-2", tenant="outside", external=True, models="L4"),
)


async def show_demo(address: str) -> None:
    async with AsyncClient(address, insecure=True) as client:
        stats = await client.get_stats()
        outcomes = await client.batch_allocate(_JOBS)
        domains = [domain async for domain in client.list_domains() if domain.HasField("budget")]
    print(f"A simulated fleet of {stats.nodes} nodes and {stats.total_devices} GPUs. None of it is real hardware.\n")
    granted = [outcome for outcome in outcomes if isinstance(outcome, Allocation)]
    print_table(("tenant", "job", "state", "node", "gpus"), [allocation_text.row(each)[1:6] for each in granted])
    for outcome in outcomes:
        if not isinstance(outcome, Allocation):
            print(f"\nRefused ({outcome.reason}): {outcome.message}")
    print()
    print_domains(domains)
    request = json.dumps({"job": {"id": "mine", "gpus": 1, "models": ["A100"]}})
    print("\nTry, in another terminal:")
    print(f"  grpcurl -plaintext -d '{request}' {address} rackwise.v1.SchedulerService/Allocate")
    print(f"  {sys.argv[0]} devices --server {address}\n")
