"""Copies a submitted command's script into its workload, so that a later edit changes nothing."""

import codecs
import os
import re
import shutil
from importlib.util import decode_source
from pathlib import Path, PurePath

from rackwise import Workload
from rackwise.facts.workloads import MAX_SCRIPT_BYTES
from rackwise.text import decode_text
from rackwise_cli.files.text import file_error

SHELLS = ("sh", "bash", "dash", "ash", "ksh", "zsh", "csh", "tcsh", "fish")

_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_PYTHON = re.compile(rb"#!.*[/ ](python|pypy)[0-9.]*t?(\s|$)")
_OF_SLURM = re.compile(rb"\b(SLURM_[A-Z_]+)|^[ \t]*(srun)\s", re.MULTILINE)
_OWN_FOLDER = re.compile(rb"BASH_SOURCE|(dirname|realpath|readlink)\b[^\n]{0,12}\$\{?0|\$\{0%")
# Python finds a program's neighbours, and its workers find its main module, by the path that it was started with.
_AS_IF_IN_PLACE = """
def _run(path, source):
    import linecache, os, sys
    del globals()["_run"]
    globals()["__file__"] = sys.argv[0] = path
    sys.path[0] = os.path.dirname(os.path.realpath(path))
    linecache.cache[path] = (len(source), None, source.splitlines(True), path)
    exec(compile(source, path, "exec"), globals())
_run({path!r}, {source!r})
"""


def capture_script(workload: Workload) -> list[str]:
    """Returns warnings. Whatever is no text file on this host is left for the node to find."""
    command = workload.command
    if workload.image or not command:
        return []
    position = int(PurePath(command[0]).name in SHELLS and len(command) > 1)
    word = command[position]
    is_searched_for = not (position or "/" in word)
    if word.startswith("-") or (is_searched_for and shutil.which(word)):
        return []
    path = Path(workload.working_directory, word)
    if (script := _text_of(path)) is None:
        is_missing = not (is_searched_for or PurePath(word).is_absolute() or os.path.lexists(path))
        return [f"there is no {word} here, so the job will fail unless its node has one"] * is_missing
    if is_searched_for:
        raise file_error(path, None, f"would be looked for on the node's PATH; write ./{word} to run this file")
    warnings = _warnings(word, script)
    if not position and not script.startswith(b"#!"):
        if path.suffix == ".py":
            raise file_error(path, 1, f"has no #! line; add one, or submit `python {word}`")
        command.insert(0, "sh")
        position = 1
    elif not position and _PYTHON.match(first_line := script.partition(b"\n")[0]):
        script = first_line + _python_program(path, script)
    if len(script) > MAX_SCRIPT_BYTES:
        raise _too_large(path)
    workload.script, workload.script_position = script or b"\n", position
    return warnings


def _text_of(path: Path) -> bytes | None:
    """Without the byte order mark and the line ends of a Windows editor, which no interpreter's line survives."""
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            content = file.read(MAX_SCRIPT_BYTES + 1)
    except OSError:
        return None
    text = decode_text(content).encode() if content.startswith(_BYTE_ORDER_MARKS) else content
    if b"\0" in text:
        return None
    if len(content) > MAX_SCRIPT_BYTES:
        raise _too_large(path)
    return text.replace(b"\r\n" if b"\n" in text else b"\r", b"\n")


def _python_program(path: Path, script: bytes) -> bytes:
    try:
        return _AS_IF_IN_PLACE.format(path=str(path.absolute()), source=decode_source(script)).encode()
    except (SyntaxError, UnicodeError) as error:
        raise file_error(path, None, f"is not text that Python can read: {error}") from None


def _too_large(path: Path) -> Exception:
    return file_error(
        path, None, f"its copy would pass the limit of {MAX_SCRIPT_BYTES >> 10:,} KiB for a script; give --in-place"
    )


def _warnings(name: str, script: bytes) -> list[str]:
    found = []
    if re.search(rb"^#SBATCH\b", script, re.MULTILINE):
        found.append(f"the #SBATCH lines of {name} are not read; give their options to `rackwise submit`")
    if slurms := _OF_SLURM.search(script):
        found.append(f"{name} uses {(slurms[1] or slurms[2]).decode()}, which is Slurm's, and which a job here lacks")
    if _OWN_FOLDER.search(script):
        found.append(f"{name} runs as a copy, so $0 does not lead to its folder; --in-place runs the file itself")
    return found
