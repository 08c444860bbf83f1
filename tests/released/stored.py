"""Writes a small state folder, its backup and a context, with what this version answers, for later ones to open.

python -m tests.released.stored NAME
"""

import asyncio
import getpass
import json
import os
import shutil
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from google.protobuf.json_format import MessageToDict

from rackwise import Budget, Meter, Pool, Quota, Tenant, TenantUser, job
from rackwise.v1.allocation_pb2 import AllocationState
from rackwise.v1.power_pb2 import METER_KIND_PDU
from rackwise.v1.price_pb2 import Price
from rackwise.v1.sign_in_pb2 import GroupMapping
from rackwise.v1.submission_pb2 import JobState
from tests.processes import run_rackwise
from tests.secure import everything, open_site, until

FOLDER = Path(__file__).with_name("states")
FLEET = {
    "nodes": [
        {
            "name": "h",
            "count": 2,
            "gpus": 4,
            "model": "H100-80GB",
            "labels": {"site": "fra", "rack": "r1", "pdu": "p1"},
        },
        {"name": "a", "gpus": 4, "model": "A100-40GB", "labels": {"site": "fra", "rack": "r2", "pdu": ["p2", "p3"]}},
    ]
}


async def fill(admin):
    """A row in every table that a simulated fleet can reach. Returns a tenant's token."""
    now = datetime.now(UTC)
    await admin.apply_budgets([Budget(domain="rack:r1", cap_watts=9000, margin_percent=10)])
    await admin.apply_pools([Pool(name="shared", device_uuids=["SIM-a-0"], sharing_ratio=4, internal_reserve=0.25)])
    lab = Tenant(name="lab", quota=Quota(gpu_milli=6000), users=[TenantUser(name="ana", weight=2)])
    lab.guarantees.add(name="default", gpu_milli=6000)
    await admin.apply_tenants([lab, Tenant(name="left"), Tenant(name="thrifty", monthly_spending_limit="100")])
    await admin.apply_prices([Price(amount="1.25"), Price(model="H100", amount="2.10")], currency="EUR")
    await admin.report_owner_load(0.5, pool="shared")
    await admin.label_node("h1", {"owner": "Zoë"})
    await admin.partition_device("SIM-a-1", "2g.10gb")
    await admin.take_offline(uuid="SIM-a-2", reason="fan")
    await admin.retire_device("SIM-a-3")
    await admin.mark_feed("pdu:p3", down=True, reason="works")
    await admin.push_readings([Meter(kind=METER_KIND_PDU, subject="pdu:fra/p2", watts=300)])
    await (await admin.allocate(job("done", tenant="lab", gpus=2), request_id="first-try")).release()
    claimed = await admin.allocate(job("whole", tenant="lab", user="ana", gpus=4, annotations={"note": "é"}))
    await admin.prepare_shard(claimed.allocation)
    await admin.allocate(job("share", compute_milli=250, models="H100"))
    await admin.allocate(job("slice", mig="2g.10gb", models="A100"))
    await admin.allocate(job("virtual", pool="shared", virtual=True))
    await admin.allocate(job("outside", external=True, models="H100"))
    await admin.enqueue(job("waits", gpus=4, models="H100"))
    await admin.hold_domain("rack:r2", reason="move", start=now + timedelta(days=300))
    await until(lambda: everything(admin.list_verdicts()))
    await admin.create_reservation(
        "later", tenant="lab", gpus=1, model="H100", start=now + timedelta(days=30), end=now + timedelta(days=31)
    )
    await admin.curtail_domain("rack:r1", cut_percent=5, start=now + timedelta(days=90), end=now + timedelta(days=91))
    await admin.apply_sign_in_settings(
        mappings=[GroupMapping(group="lab-staff", role="ROLE_TENANT_USER", tenant="lab")]
    )
    await admin.apply_tenants([], remove="left")
    await admin.revoke_credentials((await admin.create_token("gone", "viewer")).credential.id)
    return (await admin.create_token("ana", "tenant-user", tenant="lab", lifetime=0)).token


async def submit(admin):
    """Work that has ended in each way, with its output, and an array and a service that wait."""
    small, large = {"gpus": 0, "cpu_milli": 100}, {"gpus": 4, "models": "H100"}
    await admin.wait_submission(await admin.submit(job("said", **small), ["echo", "grüß dich"]))
    await admin.wait_submission(await admin.submit(job("failed", **small), ["false"], retries=1, backoff=0))
    await admin.submit(job("sweep", **large), ["true"], array=range(3), most_at_once=1)
    await admin.submit(job("chat", **large), ["true"], replicas=1)
    await admin.stop_submission(await admin.submit(job("stopped", **small), ["true"], after="sweep"))


async def answers(admin, written_at):
    """What rests on the stores alone, and not on the time or on what the nodes have reported since a start."""
    since, until_then = (datetime.fromtimestamp(written_at + seconds, UTC) for seconds in (-3600, 0))
    lists = {
        "allocations": admin.list_allocations(states=AllocationState.values()[1:]),
        "nodes": admin.list_nodes(),
        "domains": admin.list_domains(),
        "meters": admin.list_meters(),
        "pools": admin.list_pools(),
        "tenants": admin.list_tenants(),
        "marks": admin.list_offline_marks(),
        "cards": admin.list_mig_cards(),
        "reservations": admin.list_reservations(),
        "usage": admin.list_usage(since, until_then),
        "prices": admin.list_prices(),
        "jobs": admin.list_jobs(states=JobState.values()[1:]),
    }
    kept = {
        "nodes": ("name", "labels", "operatorLabels", "createTime"),
        "domains": ("name", "budget", "holds", "outage", "curtailments"),
        "meters": ("kind", "subject", "watts", "readTime"),
        "pools": ("pool", "totalDevices", "allocations"),
        "tenants": ("tenant",),
        "jobs": ("id", "state", "exitStatus", "attempts", "history", "cause", "command", "submitTime", "endTime"),
        "cards": ("deviceUuid", "fixedProfile"),
        "allocations": ("id", "job", "state", "shards", "grantTime", "endTime", "endReason", "requestIds", "queueTime"),
    }
    found = {name: list(map(MessageToDict, await everything(listing))) for name, listing in lists.items()}
    found["loads"] = [MessageToDict((await admin.get_capacity("shared")).owner_load)]
    said = await everything(admin.list_jobs(states=[JobState.JOB_STATE_SUCCEEDED]))
    found["output"] = [MessageToDict(part) for each in said async for part in admin.read_output(each)]
    return {
        name: [{key: value for key, value in item.items() if key in kept.get(name, item)} for item in items]
        for name, items in found.items()
    }


async def write(target):
    with tempfile.TemporaryDirectory() as folder:
        user = getpass.getuser() if os.geteuid() else "nobody"
        async with open_site(Path(folder)) as site:
            admin = (await site.up(FLEET, execute=["commands"], execute_user=user)).client()
            token = await fill(admin)
            await submit(admin)
            # What the node keeps of its executions describes the host that ran them, so it is left out.
            await site.stop("up")
            shutil.rmtree(site.state / "executions")
            admin = (await site.up(FLEET)).client()
            await asyncio.sleep(1.1)  # So that every job has some use before a whole second.
            written_at = int(time.time())
            checkpoint = (await admin.get_ledger_checkpoint()).checkpoint
            record = {"written_at": written_at, "tenants_token": token, "checkpoint": MessageToDict(checkpoint)}
            record["sign_in"] = MessageToDict(await admin.get_sign_in_settings())
            record |= {"fleet": FLEET, "answers": await answers(admin, written_at)}
        shutil.copytree(site.state, target / "state", ignore=shutil.ignore_patterns("*.sock", "*.lock"))
        for command in (
            ("state", "backup", target / "backup.zip", "--state", site.state),
            ("contexts", "set", "lab", "--server", "head:7400", "--inventory", "one:7401,two:7401"),
        ):
            run_rackwise(*command, environment={"XDG_CONFIG_HOME": folder}).check_returncode()
        shutil.copy(Path(folder, "rackwise/contexts.json"), target)
    (target / "record.json").write_text(json.dumps(record, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    (name,) = sys.argv[1:]
    if (FOLDER / name).exists():
        sys.exit(f"{name} is there already, and what a release wrote is never replaced.")
    asyncio.run(write(FOLDER / name))
