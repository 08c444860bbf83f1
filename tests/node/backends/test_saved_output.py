import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rackwise_node.backends.interface import Outcome
from rackwise_node.backends.saved_output import SIZE_LIMIT_BYTES, SavedOutputError, read_saved_output
from tests.node.backends.stand_in_tools import output

SOURCES = {
    "nvidia-smi-new.xml": ("nvidia-smi", 2),
    "nvidia-smi-old.xml": ("nvidia-smi", 1),
    "proc-information.txt": ("/proc/driver/nvidia", 1),
    "amd-smi-static.json": ("amd-smi", 2),
    "rocm-smi.json": ("rocm-smi", 3),
    "xpu-smi-discovery.json": ("xpu-smi", 2),
    "xpu-smi-details.json": ("xpu-smi", 1),
    "system-profiler-apple-silicon.json": ("system_profiler", 1),
    "system-profiler-intel-mac.json": ("system_profiler", 2),
}
JSON_FILES = [name for name in SOURCES if name.endswith(".json")]
WAYS_TO_SAVE = {
    "UTF-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-be"),
    "blank lines first": lambda text: f"\n\n  {text}".encode(),
    "warnings first": lambda text: f"\x1b[33mWARNING: low power\x1b[0m\n[warn] {{old}}\n{text}".encode(),
    "between prompts": lambda text: f"ops@gpu1:~$ the-tool\n{text}ops@gpu1:~$ ".encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}
QUICK = settings(max_examples=150, derandomize=True, deadline=None, database=None)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "output"

    def read(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_saved_output(path)

    return read


@pytest.mark.parametrize("name", SOURCES)
def test_the_kind_is_told_from_the_content_however_it_was_saved(read, name):
    probe = read(output(name))
    assert (probe.source, len(probe.devices)) == SOURCES[name]
    for way, save in WAYS_TO_SAVE.items():
        assert read(save(output(name))) == probe, way


@pytest.mark.parametrize("name", [name for name in SOURCES if not name.endswith(".txt")])
def test_a_document_cut_anywhere_is_refused(read, name):
    text = output(name).rstrip()
    for length in [*range(1, len(text), 37), len(text) - 1]:
        with pytest.raises(SavedOutputError, match="cut short" if length > 60 else "output: "):
            read(text[:length])


def test_a_proc_file_cut_inside_its_model_or_uuid_is_refused(read):
    text = output("proc-information.txt")
    for end in ("NVIDIA A1", "GPU-cccc", "d0d0:3b"):
        with pytest.raises(SavedOutputError, match="cut short"):
            read(text[: text.index(end) + len(end)])


def test_the_proc_files_of_several_cards_can_be_saved_together(read):
    first = output("proc-information.txt")
    probe = read(first + first.replace("3b:", "1a:").replace("0001\n", "0002\n"))
    assert [device.pci_address for device in probe.devices] == ["d0d0:1a:00.0", "d0d0:3b:00.0"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it is empty"),
        ("Dear operator,\n", "it is not the output of"),
        (b"\x89PNG\r\n\x1a\n\x00\x00", "it is not the output of"),
        ('{"name": "package", "gpu": 1}', "it is not the output of"),
        ('<?xml version="1.0"?><html></html>', "it is not the output of"),
        ("Architecture: x86_64\nModel: 85\nModel name: Xeon\n", "it is not the output of"),
        ("======NVSMI LOG======\nGPU UUID : GPU-1\n", "save `nvidia-smi -q -x` instead"),
        ("Graphics/Displays:\n  Chipset Model: Apple M1\n", "save `system_profiler -json"),
        ("\n<nvidia_smi_log>\n<gpu></nvidia_smi_log>", "damaged at line 3"),
        ('{"gpu_data": "none"}', "not a list of GPUs"),
        ('{"device_list": [7]}', "not the output of `xpu-smi discovery`"),
        pytest.param(output("xpu-smi-details.json") * 2, "more than one", id="two JSON documents"),
        pytest.param(output("nvidia-smi-old.xml") * 2, "more than one", id="two XML documents"),
        pytest.param('{"a":' * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_file_that_cannot_be_used_is_named_with_the_cause(read, content, cause):
    with pytest.raises(SavedOutputError, match=f"output: .*{re.escape(cause)}"):
        read(content)


def test_a_missing_file_a_folder_and_a_huge_file_are_refused(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(SIZE_LIMIT_BYTES + 1)
    for name, cause in {"missing": "No such file", ".": "Is a directory", "huge": "limit of 16 MiB"}.items():
        with pytest.raises(SavedOutputError, match=f"{re.escape(str(tmp_path / name))}: .*{cause}"):
            read_saved_output(tmp_path / name)


@pytest.mark.parametrize(
    "doctype", ['[<!ENTITY name "expanded">]', '[<!ENTITY name SYSTEM "{folder}/name">]', 'SYSTEM "{folder}/dtd"']
)
def test_xml_entities_are_never_expanded(read, tmp_path, doctype):
    (tmp_path / "name").write_text("expanded")
    (tmp_path / "dtd").write_text('<!ENTITY name "expanded">')
    with pytest.raises(SavedOutputError, match="entit"):
        read(
            f"<!DOCTYPE nvidia_smi_log {doctype.format(folder=tmp_path.as_uri())}>"
            "<nvidia_smi_log><gpu><product_name>&name;</product_name></gpu></nvidia_smi_log>"
        )


@pytest.mark.parametrize(
    "content", ["<nvidia_smi_log></nvidia_smi_log>", '{"gpu_data": []}', '{"system": {"Driver version": "6"}}']
)
def test_output_from_a_host_without_cards_is_no_devices(read, content):
    assert read(content).outcome is Outcome.NO_DEVICES


def assert_sound_or_refused(read, content):
    try:
        devices = read(content).devices
    except SavedOutputError:
        return
    assert len({device.uuid for device in devices}) == len(devices)
    for device in devices:
        assert re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._:-]{0,127}", device.uuid)
        assert device.model.isprintable()
        for amount in (device.memory_mib, device.power_limit_watts, device.compute_units):
            assert amount is None or 0 < amount < 2**31


@QUICK
@given(st.sampled_from(sorted(SOURCES)), st.floats(0, 1), st.integers(0, 40), st.binary(max_size=8))
def test_damaged_bytes_give_sound_facts_or_the_clear_error(read, name, where, removed, added):
    content = output(name).encode()
    start = int(where * len(content))
    assert_sound_or_refused(read, content[:start] + added + content[start + removed :])


def slots(value):
    """Every place in a JSON document, as a container and a key."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [slot for key in keys for slot in [(value, key), *slots(value[key])]]


@QUICK
@given(
    st.sampled_from(JSON_FILES),
    st.integers(0, 200),
    st.sampled_from([None, True, [], {}, [[]], "N/A", "\ud800", 10**400]) | st.floats() | st.text(max_size=5),
)
def test_any_value_in_any_place_gives_sound_facts_or_the_clear_error(read, name, position, value):
    document = json.loads(output(name))
    places = slots(document)
    container, key = places[position % len(places)]
    container[key] = value
    assert_sound_or_refused(read, json.dumps(document))
