"""The scheduler's state, as its readers see it."""

from rackwise.runtime.peers.channels import Peers
from rackwise.runtime.timing.clock import Clock
from rackwise.runtime.timing.slices import Slices
from rackwise_scheduler.admission import Admission
from rackwise_scheduler.power_sharing import PowerController
from rackwise_scheduler.settings import SchedulerSettings
from rackwise_scheduler.state.allocations import Allocations
from rackwise_scheduler.state.billing import Billing
from rackwise_scheduler.state.bookings import Bookings
from rackwise_scheduler.state.pending import Pending
from rackwise_scheduler.state.records import Commits, Records
from rackwise_scheduler.state.sharing import Sharing
from rackwise_scheduler.state.spending import Spending
from rackwise_scheduler.state.submissions import Submissions
from rackwise_scheduler.state.tenancy import Tenancy
from rackwise_scheduler.state.views import Views
from rackwise_scheduler.store.tables import Store


class State:
    """All that the scheduler knows. It follows the store by itself, and has no way to write to it."""

    def __init__(
        self, store: Store, admission: Admission, peers: Peers, clock: Clock, settings: SchedulerSettings
    ) -> None:
        journal, planner = store.journal, admission.planner
        self.commits: Commits = journal
        self.clock, self.fleet, self.capacity = clock, planner.fleet, planner.capacity
        self.slices = Slices(clock, journal.keep_up)
        self.power = PowerController(admission)
        self.allocations = Allocations(store)
        self.marks, self.alarms = Records(journal, store.marks), Records(journal, store.alarms)
        self.views = Views(planner.update, peers, clock, settings.stale_seconds, journal.database)
        self.views.building.curtailment_lead_ns = settings.curtailment_lead_ns
        self.views.nodes.observe(lambda _, node: admission.holders.note_node(node.name) if node else None)
        self.sharing = Sharing(planner.update, store)
        self.tenancy = Tenancy(admission, store)
        self.billing = Billing(store)
        self.spending = Spending(self.tenancy, self.billing, clock)
        self.bookings = Bookings(admission, self.allocations, self.marks, clock, settings.default_grace_ns)
        self.pending = Pending(admission, self.allocations, self.sharing, settings.default_grace_ns)
        self.submissions = Submissions(store, self.allocations)
