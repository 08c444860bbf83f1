"""NVIDIA's own nvidia-smi and libcuda, from Debian's non-free component. They are unpacked, and never installed."""

import fcntl
import functools
import subprocess

import pytest

from tests.programs import require_program
from tests.public_data import ROOT

FOLDER = ROOT / ".tools/nvidia"


@functools.cache
def unpacked(pattern):
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (FOLDER / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (FOLDER / "root").exists():
            _fetch()
    return next(each for each in (FOLDER / "root").rglob(pattern) if each.is_file() and not each.is_symlink())


def _fetch():
    def run(*command):
        done = subprocess.run(command, cwd=FOLDER, capture_output=True, text=True, timeout=120)
        if done.returncode:
            pytest.skip(f"needs Debian's nvidia-smi and libcuda1, which cannot be fetched: {done.stderr[-200:]}")
        return done.stdout

    apt = require_program("apt-get")
    # The machine's own mirror and release, whether or not its lists have been fetched.
    listed = run(apt, "indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE)", "Component: main")
    release = run("sh", "-c", ". /etc/os-release; echo $VERSION_CODENAME").strip()
    source = next((line for line in listed.splitlines() if line.endswith(f" {release}")), "")
    keys = "/usr/share/keyrings/debian-archive-keyring.gpg"
    (FOLDER / "sources.list").write_text(f"deb [signed-by={keys}] {source} non-free\n")
    (FOLDER / "lists/partial").mkdir(parents=True, exist_ok=True)
    places = {"Etc::SourceList": "sources.list", "Etc::SourceParts": "none", "State::Lists": "lists", "Cache": "."}
    options = [f"-oDir::{name}={FOLDER / place}" for name, place in places.items()]
    run(apt, *options, "update")
    run(apt, *options, "download", "nvidia-smi", "libcuda1")
    for package in FOLDER.glob("*.deb"):
        run("dpkg-deb", "-x", package, "unpacking")
    (FOLDER / "unpacking").rename(FOLDER / "root")
