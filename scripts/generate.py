"""Generates rackwise/v1 from proto/. With --check, fails if the committed code is stale instead."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = Path("rackwise/v1")


def generate() -> dict[str, bytes]:
    protos = sorted((ROOT / "proto" / PACKAGE).glob("*.proto"))
    with_services = [path for path in protos if "\nservice " in path.read_text()]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with tempfile.TemporaryDirectory() as out:
        for outputs, files in (
            ([f"--python_out={out}", f"--mypy_out=quiet:{out}"], protos),
            ([f"--grpc_python_out={out}", f"--mypy_grpc_out=quiet:{out}"], with_services),
        ):
            command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{ROOT / 'proto'}", *outputs, *files]
            subprocess.run(list(map(str, command)), check=True, env={**os.environ, "PATH": path})
        return {file.name: file.read_bytes() for file in (Path(out) / PACKAGE).iterdir()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    wanted = generate()
    present = {file.name: file.read_bytes() for file in (ROOT / PACKAGE).glob("*_pb2*.py*")}
    stale = sorted(name for name in wanted.keys() | present.keys() if wanted.get(name) != present.get(name))
    if check and stale:
        sys.exit(f"Generated code is stale: {', '.join(stale)}. Run `make generate`.")
    for name in stale:
        if name in wanted:
            (ROOT / PACKAGE / name).write_bytes(wanted[name])
        else:
            (ROOT / PACKAGE / name).unlink()


if __name__ == "__main__":
    main()
