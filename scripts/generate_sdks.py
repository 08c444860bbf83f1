"""Generates the Go and TypeScript code in sdks/. With --check, fails if what is committed is stale instead."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml
from google.rpc import error_details_pb2

ROOT = Path(__file__).resolve().parent.parent
GENERATED = (Path("sdks/go/v1"), Path("sdks/typescript/generated"))
BUF = Path(sys.executable).with_name("buf")


def generate(out: Path) -> None:
    template = yaml.safe_load((ROOT / "buf.gen.yaml").read_text())
    for plugin in (each["local"] for each in template["plugins"]):
        if not shutil.which(ROOT / plugin if "/" in plugin else plugin):
            sys.exit(f"{plugin} is missing. CONTRIBUTING.md says how to install it.")
    buf("--output", out)
    # Go has ErrorInfo from genproto, and protobuf-es has no package with it. Google's Python one has the source.
    source = out / "google-protos/google/rpc/error_details.proto"
    source.parent.mkdir(parents=True)
    shutil.copy(Path(error_details_pb2.__file__).with_name(source.name), source)
    typescript = {"version": "v2", "plugins": [each for each in template["plugins"] if "typescript" in each["out"]]}
    buf(source.parents[2], "--type", "google.rpc.ErrorInfo", "--template", json.dumps(typescript), "--output", out)


def buf(*arguments: object) -> None:
    if status := subprocess.run([BUF, "generate", *map(str, arguments)], cwd=ROOT).returncode:
        sys.exit(status)


def files_under(root: Path) -> dict[Path, bytes]:
    files = (path for folder in GENERATED for path in (root / folder).rglob("*") if path.is_file())
    return {path.relative_to(root): path.read_bytes() for path in files}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    with tempfile.TemporaryDirectory() as out:
        generate(Path(out))
        wanted, present = files_under(Path(out)), files_under(ROOT)
    stale = sorted(path for path in wanted.keys() | present.keys() if wanted.get(path) != present.get(path))
    if check and stale:
        sys.exit(f"The SDKs are stale: {', '.join(path.name for path in stale)}. Run `make sdks`.")
    for path in stale:
        if path in wanted:
            (ROOT / path).parent.mkdir(parents=True, exist_ok=True)
            (ROOT / path).write_bytes(wanted[path])
        else:
            (ROOT / path).unlink()


if __name__ == "__main__":
    main()
