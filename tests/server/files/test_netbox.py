import pytest

from rackwise import InvalidArgumentError
from rackwise_server.files import netbox
from rackwise_server.files.netbox import read_feed_file

HEADER = "site,power_panel,location,rack,name,status,type,supply,phase,voltage,amperage,max_utilization\n"
ROW = "fra,East,Row 1,r01,A,active,primary,ac,three-phase,400,32,80\n"
EXPORT = "Name,Power Panel,Rack,Status,Type,Supply,Voltage,Amperage,Phase"
EXPORTED = "A,East,r01,Active,Primary,AC,400,32,Three-phase"


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "feeds.csv").write_bytes(text.encode())
        return read_feed_file(tmp_path / "feeds.csv", **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        HEADER + ROW,
        "\ufeff" + (HEADER.upper() + ROW).replace("\n", "\r\n"),
        "Power feeds\n\n" + HEADER + ",,,\n" + ROW + "\n",
        (HEADER + ROW).replace(",", ";").replace(";32;80", ";32,0;80 %"),
        HEADER + ROW.replace("400,32", "400 V,32A"),
        f"{EXPORT},Site,Max Utilization,Available Power (VA)\n{EXPORTED},fra,80%,17736\n",
    ],
)
def test_a_feed_reads_alike_however_it_was_saved(read, text):
    content = read(text)
    found = [(feed.site, feed.panel, feed.name, feed.rack, feed.redundant, feed.watts) for feed in content.feeds]
    assert (found, content.warnings) == ([("fra", "East", "A", "r01", False, 17736)], [])


@pytest.mark.parametrize(
    ("columns", "cells", "percent", "watts", "warning"),
    [
        ("", "", None, 17736, "line 2: no max utilization, so NetBox's default of 80% is assumed"),
        ("", "", 50, 11085, None),
        (",Available Power (VA)", ",11085", None, 11085, None),
        (",Max Utilization", ",50%", 90, 11085, "line 2: the file's max utilization counts"),
        (",Max Utilization,Available Power (VA)", ",50%,17736", None, 11085, "line 2: the available power is not"),
    ],
)
def test_an_export_gets_its_site_and_utilization(read, columns, cells, percent, watts, warning):
    content = read(f"{EXPORT}{columns}\n{EXPORTED}{cells}\n", site="ams", utilization_percent=percent)
    assert [(feed.site, feed.watts) for feed in content.feeds] == [("ams", watts)]
    assert [each[: len(warning or "")] for each in content.warnings] == [warning] * bool(warning)


def test_dc_voltage_may_be_negative_and_only_active_feeds_have_power(read):
    rows = [f"fra,E,,,{status},{status},primary,dc,Single phase,-48,100,80\n" for status in ("active", "planned")]
    assert [feed.watts for feed in read(HEADER + "".join(rows)).feeds] == [3840, 0]


def test_the_site_option_does_not_move_a_row_that_has_one(read):
    content = read(HEADER + ROW, site="ams")
    assert content.feeds[0].site == "fra"
    assert content.warnings == ["--site is only for rows without a site; line 2 stays in 'fra'"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEADER, "feeds.csv: has no feeds"),
        ("name,status,type\nA,active,primary", "no header with the column power_panel"),
        (f"{EXPORT}\n{EXPORTED}", "line 2: has no site; give --site"),
        (HEADER + ROW + ROW, "line 3: 'East' already has the feed 'A', on line 2"),
        (HEADER + ROW.replace("active", "actve"), "line 2: status is 'actve', but must be one of active"),
        (HEADER + ROW.replace("three-phase", ""), "line 2: phase is empty"),
        (HEADER.replace("voltage", "volts") + ROW, "line 2: has no voltage column"),
        (HEADER + ROW.replace("400", "-400"), "line 2: voltage is '-400', but only a DC"),
        (HEADER + ROW.replace("400", "1.500"), "line 2: voltage .* two ways"),
        (HEADER + ROW.replace("32", "0"), "line 2: is an active feed with no available power"),
        (HEADER + ROW.replace("80", "0.8"), "line 2: max_utilization is '0.8'; write a whole percentage"),
        (HEADER + ROW.replace("80", "120"), "line 2: max_utilization is 120; the limit is 100"),
        (HEADER + ROW.replace("32", "32,5"), "line 2: has 13 cells"),
    ],
)
def test_an_error_gives_the_file_line_and_cause(read, text, cause):
    with pytest.raises(InvalidArgumentError, match=cause) as raised:
        read(text)
    assert "feeds.csv" in raised.value.message


def test_the_number_of_feeds_is_bounded(read, monkeypatch):
    monkeypatch.setattr(netbox, "MAX_FEEDS", 1)
    with pytest.raises(InvalidArgumentError, match="line 3: is past the limit of 1 feeds"):
        read(HEADER + ROW + ROW.replace("East", "West"))
