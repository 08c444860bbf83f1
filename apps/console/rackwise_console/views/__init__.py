"""What each page shows. A view makes a bounded number of calls, each of one page, however large the fleet."""

from collections.abc import Awaitable, Callable, Mapping

from rackwise_console.plain import Json
from rackwise_console.sessions import Session
from rackwise_console.views import billing, floor, job, jobs, nodes, pools, power, tenants, tokens

VIEWS: dict[str, Callable[[Session, Mapping[str, str]], Awaitable[Json]]] = {
    "floor": floor.floor,
    "power": power.power,
    "domain": power.domain,
    "nodes": nodes.nodes,
    "node": nodes.node,
    "jobs": jobs.jobs,
    "job": job.job,
    "pools": pools.pools,
    "pool-gpus": pools.pool_gpus,
    "tenants": tenants.tenants,
    "tenant": tenants.tenant,
    "idle": tenants.idle_jobs,
    "reservations": tenants.reservations,
    "tokens": tokens.tokens,
    "usage": billing.usage,
    "prices": billing.prices,
}
