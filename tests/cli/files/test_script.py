"""What `rackwise submit` copies of a command, and what it leaves for the node to find."""

import codecs
import subprocess
import sys

import pytest

from rackwise import InvalidArgumentError, Workload
from rackwise.facts.workloads import MAX_SCRIPT_BYTES
from rackwise_cli.files.script import capture_script

SCRIPT = "#!/bin/sh\necho grüß\n"


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def captured(*command, **fields):
    capture_script(workload := Workload(command=command, **fields))
    return workload


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_script_is_the_same_however_an_editor_saved_it(tmp_path, encoding, line_end):
    (tmp_path / "a.sh").write_bytes(SCRIPT.replace("\n", line_end).encode(encoding))
    assert captured("./a.sh").script == SCRIPT.encode()


@pytest.mark.parametrize(
    ("command", "position"),
    [
        (("./a.sh", "x"), 0),
        (("bash", "a.sh"), 1),
        (("/bin/sh", "./a.sh", "x"), 1),
        (("on-the-nodes-path",), None),
        (("bash", "-c", "./a.sh"), None),
        (("bash", "absent.sh"), None),
        (("python", "a.sh"), None),
        (("./binary",), None),
        (("/",), None),
    ],
)
def test_only_a_text_file_that_is_the_program_or_follows_a_shell_is_copied(tmp_path, command, position):
    (tmp_path / "a.sh").write_text(SCRIPT)
    (tmp_path / "binary").write_bytes(b"\x7fELF\0" * MAX_SCRIPT_BYTES)
    workload = captured(*command)
    assert (tuple(workload.command), workload.script_position if workload.script else None) == (command, position)


def test_a_script_is_found_where_the_job_would_find_it(tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/a").write_text("echo no first line\n")
    workload = captured("./a", working_directory=str(tmp_path / "work"))
    assert (workload.command, workload.script_position) == (["sh", "./a"], 1)
    assert not captured("work/a", image="any").script


def test_the_copy_of_a_python_program_still_finds_its_neighbours_and_its_own_source(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/model.py").write_text("NAME = 'net'\n")
    lines = (
        "#!/usr/bin/env python3",
        "from __future__ import annotations",
        "import inspect, sys, model",
        "def step(): return 'é'",
        "print(__name__, __file__, model.NAME, sys.argv[1:], inspect.getsource(step), end='')",
    )
    (program := tmp_path / "code/train.py").write_bytes(codecs.BOM_UTF8 + "\r\n".join(lines).encode())
    (tmp_path / "copy").write_bytes(captured("code/train.py").script)
    program.write_text("edited")
    ran = subprocess.run([sys.executable, "copy", "x"], capture_output=True, text=True)
    assert ran.stdout == f"__main__ {program} net ['x'] {lines[3]}\n", ran.stderr


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [("big.sh", SCRIPT + "#" * MAX_SCRIPT_BYTES, "limit of 1,024 KiB"), ("a.py", "print(1)", "`python ./a.py`")],
    ids=["oversized", "no-interpreter"],
)
def test_a_script_that_could_not_run_is_refused(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InvalidArgumentError, match=cause):
        captured(f"./{name}")


@pytest.mark.parametrize(
    ("line", "warnings"),
    [
        ("#SBATCH --gpus=8", 1),
        ("python a.py --seed ${SLURM_ARRAY_TASK_ID}", 1),
        ("  srun python a.py", 1),
        ("# srun it", 0),
        ('cd "$(dirname "$0")"', 1),
        ("awk '{print $0}'", 0),
    ],
)
def test_what_would_silently_differ_in_a_copy_gets_a_warning(tmp_path, line, warnings):
    (tmp_path / "a.sh").write_text(f"{SCRIPT}{line}\n")
    assert len(capture_script(Workload(command=["./a.sh"]))) == warnings


def test_a_script_that_is_named_as_for_sbatch_is_refused_with_the_way_to_name_it(tmp_path):
    for name in ("train.sh", "env"):
        (tmp_path / name).write_text(SCRIPT)
    with pytest.raises(InvalidArgumentError, match=r"write \./train\.sh"):
        captured("train.sh")
    assert capture_script(Workload(command=["env"])) == []


@pytest.mark.parametrize(("command", "warnings"), [(["./b.sh"], 1), (["bash", "b.sh"], 1), (["/opt/b"], 0), (["b"], 0)])
def test_a_script_that_is_not_here_may_be_a_slip(command, warnings):
    assert len(capture_script(Workload(command=command))) == warnings
