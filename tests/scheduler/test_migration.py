import sqlite3
from contextlib import closing

from rackwise import Allocation
from rackwise.v1.usage_pb2 import ListUsageRequest
from tests.scheduler.earlier_schemas import undo_search
from tests.scheduler.tenancy.calls import skip, take

LATER_TABLES = ("shards", "tenants", "owner_loads", "reservations", "recent_use", "energy_days", "usage_days")
LATER_TABLES += ("removed_tenants", "upgrade_steps", "downtimes", "pool_members")
LATER_TABLES += ("submissions", "jobs", "workloads", "kept_outputs", "power_limits", "curtailment_reports")
LATER_TABLES += ("prices", "billing", "spending_tallies")


async def test_allocations_from_before_metering_get_their_lines(rig, tmp_path):
    ended = await take(rig, "ended")
    await take(rig, "runs")
    await skip(rig, 3600)
    await rig.release(ended)
    await skip(rig, 3600)
    await rig.journal.write_without_events(undo_search)
    await rig.journal.close()
    with closing(sqlite3.connect(tmp_path / "scheduler.db", isolation_level=None)) as database:
        database.execute("DROP INDEX allocations_by_stop")
        for column in ("start_ns", "stop_ns"):
            database.execute(f"ALTER TABLE allocations DROP COLUMN {column}")
        for table in LATER_TABLES:
            database.execute(f"DROP TABLE {table}")
        for key, body in database.execute("SELECT key, body FROM allocations").fetchall():
            (allocation := Allocation.FromString(body)).ClearField("stop_time")
            database.execute("UPDATE allocations SET body = ? WHERE key = ?", (allocation.SerializeToString(), key))
        database.execute("UPDATE service_version SET version_num = '0001'")
    await rig.restart()
    lines = (await rig.call(ListUsageRequest(filter={"start_time": {}}))).lines
    assert [(line.job_id, line.amount.gpu_hours) for line in lines] == [("ended", 1), ("runs", 2)]
