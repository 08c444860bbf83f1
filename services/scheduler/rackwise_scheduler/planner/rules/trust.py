"""Outside work goes only to devices that have proved what they are."""

from rackwise_scheduler.planner.columns import DeviceFlag
from rackwise_scheduler.planner.decision import Cause
from rackwise_scheduler.planner.rules.kinds import DeviceFlagRule

ATTESTED = DeviceFlagRule(
    cause=Cause("NOT_ATTESTED", waiting_could_help=True),
    applies=lambda shard, _: shard.external,
    flag=DeviceFlag.UNATTESTED,
    text=lambda *_: "has no fresh passing attestation verdict, which an external job needs",
)
