"""The options that describe a job, declared once for the commands that take one."""

from typing import Annotated

import rackwise
from rackwise_cli.options.shared import Grace, Selector, Tenant, Trust, pairs
from rackwise_cli.syntax import Option, OptionSet
from rackwise_cli.syntax.values import CARDS, CORES, DURATION, GPUS, MILLISECONDS, POWER, SIZE


class JobOptions(OptionSet, heading="The job"):
    """The options that describe a job: what it needs, where it may run, whose it is, and how long it lasts."""

    gpus: Annotated[int | None, Option(value=CARDS, help="GPUs on each node; 0 for a CPU-only job. [default: 1]")] = (
        None
    )
    nodes: Annotated[int | None, Option(min=1, help="How many nodes, all or none. [default: 1]")] = None
    model: Annotated[list[str] | None, Option(help="Any of these models; repeat it.")] = None
    min_memory: Annotated[int | None, Option(value=SIZE, help="Only cards with this much, such as 40GiB.")] = None
    memory: Annotated[
        int | None, Option(value=SIZE, help="Take this much of each card's memory; alone, through MPS.")
    ] = None
    compute: Annotated[int | None, Option(value=GPUS, help="Share each card, taking this part: 0.25 or 25%.")] = None
    time_slice: Annotated[
        int | None, Option(value=MILLISECONDS, help="Take this part of each card's time quantum: 20ms.")
    ] = None
    mig: Annotated[
        str | None, Option(metavar="PROFILE", help="A MIG instance: 3g.40gb, or small, medium, large or full.")
    ] = None
    mig_memory: Annotated[int | None, Option(value=SIZE, help="The smallest MIG instance with this much memory.")] = (
        None
    )
    virtual: Annotated[bool, Option("--virtual", help="The GPUs are the pool's virtual ones.")] = False
    spill: Annotated[
        int | None, Option(value=SIZE, help="Host memory for what does not fit in each share. [default: the pool's]")
    ] = None
    no_shim: Annotated[bool, Option("--no-shim", help="Its shares use the driver's libraries directly.")] = False
    pool: Annotated[str, Option(help="The pool to take them from. [default: default]")] = ""
    uuid: Annotated[list[str] | None, Option(help="Exactly these GPUs; repeat it.")] = None
    cpu: Annotated[int | None, Option(value=CORES, help="Cores on each node, such as 8 or 500m.")] = None
    host_memory: Annotated[int | None, Option(value=SIZE, help="Host memory on each node, such as 64GiB.")] = None
    selector: Selector = ""
    node: Annotated[list[str] | None, Option(help="Only these nodes; repeat it.")] = None
    keep_within: Annotated[str, Option(metavar="KEY", help="All its nodes share this label's value, such as rack.")] = (
        ""
    )
    prefer_within: Annotated[
        list[str] | None, Option(metavar="KEY", help="Span few values of this label; repeat it, the tightest first.")
    ] = None
    segment_nodes: Annotated[int | None, Option(min=1, help="Each run of this many ranks shares one domain.")] = None
    segment_within: Annotated[str, Option(metavar="KEY", help="The label of that domain. [default: nvlink-domain]")] = (
        ""
    )
    spread_group: Annotated[str, Option(metavar="NAME", help="Keep it apart from the other jobs of this group.")] = ""
    min_available: Annotated[int, Option(help="A drain leaves this many of the group active.")] = 0
    power: Annotated[int | None, Option(value=POWER, help="The whole job's draw, such as 4kW.")] = None
    min_gpu_power: Annotated[int | None, Option(value=POWER, help="Accept a power cap down to this on each GPU.")] = (
        None
    )
    full_power: Annotated[bool, Option("--full-power", help="Never lower its GPUs' power limits.")] = False
    priority: Annotated[int, Option(help="Higher ones go first in the queue, and may preempt lower ones.")] = 0
    preemptible: Annotated[bool, Option("--preemptible", help="It may be evicted for others.")] = False
    batch: Annotated[bool, Option("--batch", help="Its class is batch, not interactive.")] = False
    requeue: Annotated[bool, Option("--requeue", help="Queue it again after an eviction or a fault.")] = False
    tenant: Tenant = ""
    user: Annotated[str, Option(help="The tenant's user that it belongs to.")] = ""
    external: Annotated[bool, Option("--external", help="Outside work: only attested GPUs.")] = False
    trust: Annotated[Trust | None, Option(help="The lowest tier of proof that it accepts.")] = None
    max_verdict_age: Annotated[
        float | None, Option(value=DURATION, help="Only GPUs attested this lately, such as 10m.")
    ] = None
    annotation: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="A note; repeat it.")] = None
    lease: Annotated[
        float | None, Option(value=DURATION, help="Release it unless renewed this often, such as 60s.")
    ] = None
    grace: Grace = None
    max_duration: Annotated[float | None, Option(value=DURATION, help="Evict it after this long, such as 2h.")] = None

    def job(self, job_id: str) -> rackwise.Job:
        return rackwise.job(
            job_id,
            gpus=self.gpus,
            nodes=self.nodes or 1,
            models=self.model or (),
            min_memory_mib=self.min_memory or 0,
            memory_mib=self.memory,
            compute_milli=self.compute,
            time_slice_ms=self.time_slice,
            mig=self.mig,
            mig_memory_mib=self.mig_memory,
            virtual=self.virtual,
            spill_mib=self.spill,
            no_shim=self.no_shim,
            pool=self.pool,
            uuids=self.uuid or (),
            cpu_milli=self.cpu or 0,
            host_memory_mib=self.host_memory or 0,
            selector=self.selector,
            keep_within=self.keep_within,
            prefer_within=self.prefer_within or (),
            segment_nodes=self.segment_nodes or 0,
            segment_within=self.segment_within,
            spread_group=self.spread_group,
            min_available=self.min_available,
            power_watts=self.power,
            min_gpu_watts=self.min_gpu_power or 0,
            full_power=self.full_power,
            priority=self.priority,
            preemptible=self.preemptible,
            tenant=self.tenant,
            user=self.user,
            external=self.external,
            batch=self.batch,
            requeue=self.requeue,
            trust=self.trust or "",
            max_verdict_age=self.max_verdict_age,
            annotations=pairs("--annotation", self.annotation),
            lease=self.lease,
            grace=self.grace,
            max_duration=self.max_duration,
        )
