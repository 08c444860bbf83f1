"""Which span of a domain's history its page shows."""

import time
from types import SimpleNamespace

from rackwise_console.views import power
from tests.secure import open_site, until


async def test_the_chart_shows_hours_once_there_are_any_unless_a_span_is_chosen(tmp_path, monkeypatch):
    async def history(**query):
        return (await power.domain(session, {"name": "rack:fra/r1", **query}))["history"]

    async def has_samples():
        return (await history())["times"]

    async with open_site(tmp_path) as site:
        session = SimpleNamespace(client=(await site.up()).client(), sees_fleet=True)
        await until(has_samples)
        assert (await history())["span"] == 300
        monkeypatch.setattr(power, "time", SimpleNamespace(time=lambda: time.time() + 7200))
        assert [(await history())["span"], (await history(span="1h"))["span"]] == [12 * 3600, 3600]
        # To this console the samples stopped two hours ago, which the chart must show as a gap.
        draw = (await history())["draw_watts"]
        assert (draw[0] is None, draw[-1] is None) == (False, True)
