"""What inventory, facility and attestation had said at the revisions that a grant records."""

from bisect import bisect_right
from collections import defaultdict
from operator import attrgetter


class Timeline:
    """The versions of one service's resources, which can be wound to any revision, forward or back."""

    def __init__(self, changes, field, key):
        self.now = {}
        self._revisions = [change.event.revision for change in changes]
        self._keys = []
        self._versions = defaultdict(list)
        self._applied = 0
        for change in changes:
            value = attrgetter(field)(change)
            self._keys.append(key(value))
            self._versions[self._keys[-1]].append((change.event.revision, None if change.event.removed else value))

    def wind_to(self, revision):
        """Returns the keys whose values may have changed."""
        target = bisect_right(self._revisions, revision)
        changed = set(self._keys[min(target, self._applied) : max(target, self._applied)])
        self._applied = target
        for key in changed:
            versions = self._versions[key]
            count = bisect_right(versions, revision, key=lambda version: version[0])
            if count and versions[count - 1][1] is not None:
                self.now[key] = versions[count - 1][1]
            else:
                self.now.pop(key, None)
        return changed


def _facility_timeline(history, kind, key):
    return Timeline([change for change in history.facility if change.fact.HasField(kind)], f"fact.{kind}", key)


def _newest_revision(changes):
    return changes[-1].event.revision if changes else 0


def _apply(resources, key, value, event):
    if event.removed:
        resources.pop(key, None)
    else:
        resources[key] = value


class Facts:
    def __init__(self, history):
        self._nodes = Timeline(history.nodes, "node", attrgetter("name"))
        self._budgets = _facility_timeline(history, "budget", attrgetter("domain"))
        self._outages = _facility_timeline(history, "outage", attrgetter("domain"))
        self._holds = _facility_timeline(
            history, "hold", lambda hold: (hold.domain, hold.id or hold.start_time.ToNanoseconds())
        )
        self._newest = [_newest_revision(each) for each in (history.nodes, history.facility, history.verdicts)]
        self._verdicts = Timeline(history.verdicts, "verdict", attrgetter("device_uuid"))
        self.nodes, self.budgets, self.verdicts = self._nodes.now, self._budgets.now, self._verdicts.now
        self.outages, self.holds = self._outages.now, self._holds.now
        self.metered_from = history.metered_from
        self.marks = set()
        """The ("node", name) and ("device_uuid", uuid) pairs that are offline."""
        self.pools, self.layouts = {}, {}
        """By name, and by UUID. Like the marks, they are the scheduler's own, and are never wound back."""

    def wind_to(self, basis):
        """Returns the names of the nodes that may have changed."""
        budgets, *_ = (each.wind_to(basis.facility_revision) for each in (self._budgets, self._outages, self._holds))
        self._verdicts.wind_to(basis.attestation_revision)
        changed = self._nodes.wind_to(basis.inventory_revision)
        return changed.union(self.nodes) if budgets else changed  # A budget may have begun to share power.

    def unrecorded(self, basis):
        for service, newest in zip(("inventory", "facility", "attestation"), self._newest, strict=True):
            if (revision := getattr(basis, f"{service}_revision")) > newest:
                yield f"rests on {service} revision {revision}, but the newest is {newest}"

    def apply_mark(self, change):
        kind = change.mark.WhichOneof("target")
        (self.marks.discard if change.event.removed else self.marks.add)((kind, getattr(change.mark, kind)))

    def apply_pool(self, change):
        _apply(self.pools, change.pool.name, change.pool, change.event)

    def apply_layout(self, change):
        _apply(self.layouts, change.layout.device_uuid, change.layout, change.event)

    def device(self, node, uuid):
        return next((device for device in self.nodes[node].devices if device.uuid == uuid), None)
