"""The gauges that every process reports, whichever services it runs."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence

from rackwise.runtime.identity.own_certificate import OwnCertificate
from rackwise.runtime.store.journal import Journal
from rackwise.runtime.telemetry.metrics.gauges import Gauge, Sample
from rackwise.runtime.timing.clock import NS_PER_SECOND, Clock

LEADER = Gauge("rackwise.leader", "1 if this process leads the service, and 0 if it stands by.")
STORE_REVISION = Gauge("rackwise.store.revision", "The newest committed event.")
STORE_WRITABLE = Gauge("rackwise.store.writable", "0 while commits fail, or one has taken over a second.")
CERTIFICATE_LEFT = Gauge("rackwise.certificate.left", "How long this process's certificate is still valid.", "s")


async def leadership(services: Sequence[str], is_leading: Callable[[], bool]) -> AsyncIterator[Sample]:
    for service in services:
        yield LEADER, int(is_leading()), {"service": service}


async def store_gauges(journals: Mapping[str, Journal]) -> AsyncIterator[Sample]:
    for store, journal in journals.items():
        yield STORE_REVISION, journal.revision, {"store": store}
        yield STORE_WRITABLE, int(journal.can_commit()), {"store": store}


async def certificate_gauges(own: OwnCertificate, holder: str, clock: Clock) -> AsyncIterator[Sample]:
    left_seconds = own.certificate.not_valid_after_utc.timestamp() - clock.now_ns() // NS_PER_SECOND
    yield CERTIFICATE_LEFT, left_seconds, {"holder": holder}
