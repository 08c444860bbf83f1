"""What the operators have forbidden so far. It is kept by physical host, whatever the host's name and labels are."""

from collections import Counter
from dataclasses import dataclass, field

CARD_WATTS = 100
LEVELS = ("site", "room", "row", "rack")


def domain_of(labels, level):
    above = LEVELS[: LEVELS.index(level) + 1]
    return labels.get(level) and f"{level}:" + "/".join(labels[each] for each in above if labels.get(each))


def host_of(uuid):
    return uuid.split("-")[1]


@dataclass
class Restriction:
    domain: str
    hosts: set
    cap_watts: int = 0
    """A hold allows nothing."""
    margin_percent: int = 0


@dataclass
class Model:
    budgets: dict = field(default_factory=dict)
    holds: dict = field(default_factory=dict)
    offline: set = field(default_factory=set)
    quotas: dict = field(default_factory=dict)
    suspended: set = field(default_factory=set)
    removed: set = field(default_factory=set)
    private: dict = field(default_factory=dict)
    """The only tenant that may have each host."""

    def relabel(self, host, before, after, others):
        """Moving to another rack that exists names what is lifted, and so does moving under a like restriction."""
        for kind in (self.budgets, self.holds):
            for each in kind.values():
                level = each.domain.partition(":")[0]
                if (now := domain_of(after, level)) == each.domain:
                    each.hosts.add(host)
                    continue
                is_another = after.get(level, "").lower() != before.get(level, "").lower()
                exists = now and any(domain_of(labels, level) == now for labels in others)
                if (is_another and exists) or any(other.domain == now for other in kind.values()):
                    each.hosts.discard(host)

    def forbidden(self, grants):
        """`grants` has the tenant and the host of each card that is held at once."""
        by_host, by_tenant = Counter(host for _, host in grants), Counter(tenant for tenant, _ in grants)
        for each in (*self.budgets.values(), *self.holds.values()):
            watts = CARD_WATTS * sum(by_host[host] for host in each.hosts)
            if watts * 100 > each.cap_watts * (100 - each.margin_percent):
                yield f"{watts} W under {each}"
        yield from (f"the offline host {host}" for host in self.offline & by_host.keys())
        for tenant, gpus in by_tenant.items():
            if tenant in self.suspended | self.removed or gpus > self.quotas.get(tenant, gpus):
                yield f"{gpus} GPUs of tenant {tenant}"
        yield from (f"{tenant} on {host}" for tenant, host in grants if self.private.get(host, tenant) != tenant)
