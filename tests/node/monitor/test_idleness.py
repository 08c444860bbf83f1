import pytest

from rackwise_node.backends.facts import DeviceFacts, Sample
from rackwise_node.backends.interface import Backend
from rackwise_node.monitor.card import Card


class _Health:
    def observe(self, _sample):
        pass


@pytest.mark.parametrize(
    ("readings", "expected"),
    [
        ([(0, 0, 100), (5, 0, 100), (10, 0, 100)], 10),
        ([(0, 0, 100), (5, 1, 100)], 0),
        ([(0, 0, 100), (5, 90, 100), (10, 0, 100), (15, 0, 100)], 5),
        ([(0, 0, 100), (5, 0, 900), (10, 0, 900)], 5),
        ([(0, 0, 100), (5, None, 100)], None),
        ([(0, 0, 100), (5, 4_294_967_295, 100)], None),
        ([(0, 0, 100), (5, None, 100), (10, 0, 100)], 0),
        ([(0, 0, 100), (500, 0, 100)], 0),
    ],
)
def test_a_card_is_idle_only_through_readings_that_all_show_it(readings, expected):
    card = Card(Backend, DeviceFacts("GPU-0", "nvidia", "H100"), _Health(), {})
    for seconds, percent, used_mib in readings:
        card.observe(Sample(utilization_percent=percent, memory_used_mib=used_mib), {}, seconds)
    assert card.idle_seconds == expected
