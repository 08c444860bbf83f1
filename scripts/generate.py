"""Generates the contracts' code and reference, and the stores' schemas. With --check, fails if any is stale instead."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet

ROOT = Path(__file__).resolve().parent.parent
REFERENCE = ROOT / "docs/api"
# The folder that protos are named from, the one that Python imports from, and the package in both.
CONTRACTS = (
    (ROOT / "proto", ROOT, Path("rackwise/v1")),
    (ROOT / "services/node", ROOT / "services/node", Path("rackwise_node/drivers/kubelet/wire")),
)


def protoc(source: Path, *arguments: str | Path) -> None:
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{source}", *map(str, arguments)]
    subprocess.run(command, check=True, env={**os.environ, "PATH": path})


def reference() -> dict[Path, bytes]:
    from api_reference import pages

    with tempfile.NamedTemporaryFile() as out:
        protos = sorted((ROOT / "proto").rglob("*.proto"))
        protoc(ROOT / "proto", f"--descriptor_set_out={out.name}", "--include_source_info", *protos)
        contracts = FileDescriptorSet.FromString(Path(out.name).read_bytes())
    return {REFERENCE / name: text.encode() for name, text in pages(contracts).items()}


def generate(source: Path, target: Path, package: Path) -> dict[Path, bytes]:
    protos = sorted((source / package).glob("*.proto"))
    with_services = [path for path in protos if "\nservice " in path.read_text()]
    with tempfile.TemporaryDirectory() as out:
        for outputs, files in (
            ([f"--python_out={out}", f"--mypy_out=quiet:{out}"], protos),
            ([f"--grpc_python_out={out}", f"--mypy_grpc_out=quiet:{out}"], with_services),
        ):
            protoc(source, *outputs, *files)
        return {target / package / file.name: file.read_bytes() for file in (Path(out) / package).iterdir()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    # The code comes first, since the rest imports the SDK, which may already use what is new in it.
    for source, target, package in CONTRACTS:
        settle(generate(source, target, package), (target / package).glob("*_pb2*.py*"), check=check)
    settle(reference(), REFERENCE.glob("*.md"), check=check)

    from rackwise.runtime.store.migrating import SCHEMA_FILE, schema_sql

    schemas = {folder / SCHEMA_FILE: schema_sql(folder).encode() for folder in ROOT.glob("services/**/migrations")}
    settle(schemas, filter(Path.exists, schemas), check=check)


def settle(wanted: dict[Path, bytes], files: Iterable[Path], *, check: bool) -> None:
    present = {file: file.read_bytes() for file in files}
    stale = sorted(path for path in wanted.keys() | present.keys() if wanted.get(path) != present.get(path))
    if check and stale:
        sys.exit(f"Generated code is stale: {', '.join(path.name for path in stale)}. Run `make generate`.")
    for path in stale:
        if path in wanted:
            path.write_bytes(wanted[path])
        else:
            path.unlink()


if __name__ == "__main__":
    main()
