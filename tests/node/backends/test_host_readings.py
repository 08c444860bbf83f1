import pytest

from rackwise_node.backends.facts import Sample
from rackwise_node.backends.host_readings import MAX_AGE_SECONDS, HostReadings
from rackwise_node.backends.interface import BackendError


class Host:
    def __init__(self):
        self.now = 0.0
        self.runs = 0
        self.broken = False
        self.readings = HostReadings(self.read_all, clock=lambda: self.now)
        self.readings.expect(frozenset("ab"))

    def read_all(self):
        self.runs += 1
        if self.broken:
            raise BackendError("the tool failed")
        return dict.fromkeys("ab", Sample(temperature_celsius=self.runs))


def test_one_run_serves_every_card_until_it_is_old():
    host = Host()
    assert [host.readings.sample(uuid).temperature_celsius for uuid in "ab"] == [1, 1]
    host.now += MAX_AGE_SECONDS
    assert host.readings.sample("b").temperature_celsius == 2


def test_a_failure_is_shared_and_old_readings_do_not_stand_in():
    host = Host()
    host.readings.sample("a")
    host.now, host.broken = MAX_AGE_SECONDS, True
    for uuid in "ab":
        with pytest.raises(BackendError, match="the tool failed"):
            host.readings.sample(uuid)
    assert host.runs == 2
    host.now, host.broken = 2 * MAX_AGE_SECONDS, False
    assert host.readings.sample("a").temperature_celsius == 3
