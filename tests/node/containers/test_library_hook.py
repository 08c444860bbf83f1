"""The hook that edits a container's cache of libraries, with the real `ldconfig` as the judge."""

import os
import shutil
from pathlib import Path

import pytest

from rackwise_node.containers.library_hook import list_libraries
from tests.node.glibc_image import COMPAT, MULTIARCH, add_compat, build, ldconfig

CUDA = f"{MULTIARCH}/libcuda.so.1"


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root/etc").mkdir(parents=True)
    shutil.copy("/etc/ld.so.cache", tmp_path / "root/etc")
    return tmp_path / "root"


def listed(root):
    return [line.strip() for line in ldconfig("-p", "-C", root / "etc/ld.so.cache").splitlines() if "=>" in line]


def cuda_in(root):
    return [line.split()[-1] for line in listed(root) if line.startswith("libcuda.so.1 ")]


@pytest.mark.parametrize("cache_format", ["new", "compat"])
def test_the_cache_is_what_ldconfig_would_make_with_the_libraries_there(root, tmp_path, cache_format):
    def library(path):
        build(path, "", "-shared", f"-Wl,-soname,{path.name}")
        return str(path)

    def remake():
        ldconfig("-i", "-X", "-c", cache_format, "-C", root / "etc/ld.so.cache", "-f", os.devnull, own)
        return listed(root)

    own = tmp_path / "own"
    library(own / "libown.so.9")
    if cache_format == "new":
        library(own / "glibc-hwcaps/newer/libown.so.9")
    remake()
    list_libraries(root, 0, [library(own / name) for name in ("libown.so.10", "libown-x.so.1")])
    assert listed(root) == remake()


@pytest.mark.parametrize(
    ("version", "supported", "series", "is_used"),
    [
        ("590.48.01", None, 580, True),
        ("590.48.01", [535, 580], 580, True),
        ("590.48.01", [535, 580], 565, False),
        ("580.200.01", None, 580, False),
        ("590.48.01", None, 0, False),
    ],
)
def test_an_images_own_cuda_is_used_if_it_is_newer_and_fits_the_driver(root, version, supported, series, is_used):
    add_compat(root, version, supported)
    list_libraries(root, series, [CUDA])
    assert cuda_in(root) == [f"{COMPAT}/libcuda.so.1" if is_used else CUDA]
    list_libraries(root, 600, [CUDA])  # It starts again after an upgrade of the driver.
    assert cuda_in(root) == [CUDA]


@pytest.mark.parametrize("link", ["etc", "etc/ld.so.cache"])
@pytest.mark.parametrize("is_absolute", [True, False])
def test_a_link_does_not_lead_out_of_the_container(root, tmp_path, link, is_absolute):
    (root / "etc").rename(tmp_path / "etc")
    (root / link).parent.mkdir(exist_ok=True)
    (root / link).symlink_to(tmp_path / link if is_absolute else os.path.relpath(tmp_path / link, (root / link).parent))
    list_libraries(root, 0, [CUDA])
    assert (tmp_path / "etc/ld.so.cache").read_bytes() == Path("/etc/ld.so.cache").read_bytes()
    assert (root / link).is_symlink()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (os.mkfifo, "not a regular file"),
        (lambda path: path.symlink_to(path.name), "Too many levels"),
        (lambda path: path.write_bytes(b"rubbish"), "damaged"),
        (lambda path: path.write_bytes(Path("/etc/ld.so.cache").read_bytes()[:200]), "damaged"),
    ],
    ids=["pipe", "loop", "rubbish", "cut short"],
)
def test_a_cache_that_cannot_be_read_is_left_and_the_start_goes_on(root, capsys, make, words):
    (root / "etc/ld.so.cache").unlink()
    make(root / "etc/ld.so.cache")
    list_libraries(root, 580, [CUDA])
    assert words in capsys.readouterr().err
