"""The Go module and the TypeScript package: current, usable from outside, and right against a secured server."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import trustme

from rackwise import Client
from tests.deployments import write_fleet
from tests.processes import Server, clean_environment
from tests.programs import require_program
from tests.public_data import ROOT

pytestmark = [pytest.mark.sdk, pytest.mark.slow, pytest.mark.timeout(900)]

GO, TYPESCRIPT = ROOT / "sdks/go", ROOT / "sdks/typescript"
DEBIAN_GO_SOURCES = Path("/usr/share/gocode")
FLEET = {"nodes": [{"name": "n", "gpus": 2, "model": "L4", "memory_mib": 23034}]}


def attempt(*command, folder=ROOT, **variables):
    environment = clean_environment({"no_proxy": "127.0.0.1"} | variables)
    return subprocess.run(list(map(str, command)), cwd=folder, env=environment, capture_output=True, text=True)


def run(*command, **options):
    done = attempt(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def require_node_modules():
    require_program("node")
    if not (TYPESCRIPT / "node_modules/.package-lock.json").exists():
        pytest.skip("needs the packages that `npm ci` installs in sdks/typescript")
    return TYPESCRIPT / "node_modules"


def go_example(folder):
    """As another program that imports the module. Without modules, so that nothing is fetched."""
    go = require_program("go")
    if not (DEBIAN_GO_SOURCES / "src/google.golang.org/grpc").exists():
        pytest.skip("needs Debian's sources of gRPC for Go: see docs/testing.md")
    shutil.copytree(GO / "v1", folder / "src/rackwise/sdk/v1")
    shutil.copytree(GO / "example", folder / "src/example")
    offline = {"GO111MODULE": "off", "GOFLAGS": "", "GOPATH": f"{folder}{os.pathsep}{DEBIAN_GO_SOURCES}"}
    # Without the optimiser it compiles in half the time. The standard library comes compiled.
    quickly = [f"-gcflags={each}/...=-N -l -dwarf=false" for each in ("rackwise", "golang.org", "google.golang.org")]
    run(
        go,
        "build",
        *quickly,
        "-ldflags=-s -w",
        "-o",
        folder / "example",
        "example",
        folder=folder,
        GOCACHE=folder / "cache",
        **offline,
    )
    return [folder / "example"]


def typescript_example(folder):
    """In another project, which has the package as `npm pack` makes it. Its declarations are type-checked too."""
    installed, modules = require_node_modules(), folder / "node_modules"
    packing = ("pack", "--offline", "--pack-destination", folder, "--cache", folder / "cache")
    run(require_program("npm"), *packing, folder=TYPESCRIPT)
    with tarfile.open(next(folder.glob("*.tgz"))) as packed:
        packed.extractall(modules, filter="data")
    (modules / "package").rename(modules / "rackwise")
    for scope in ("@bufbuild", "@connectrpc", "@types"):
        (modules / scope).symlink_to(installed / scope)
    shutil.copytree(TYPESCRIPT / "example", folder / "example")
    (folder / "package.json").write_text('{"type": "module"}')
    settings = json.loads((TYPESCRIPT / "tsconfig.json").read_text())
    declarations = [str(path) for path in (modules / "rackwise").rglob("*.d.ts")]
    (folder / "tsconfig.json").write_text(json.dumps(settings | {"files": declarations}))
    run(installed / ".bin/tsc", folder=folder)
    return ["node", folder / "build/main.js"]


@pytest.fixture(scope="module", params=[go_example, typescript_example])
def example(request, tmp_path_factory):
    return request.param(tmp_path_factory.mktemp("example"))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    arguments = ("--simulate", write_fleet(folder, FLEET), "--state", folder / "state", "--listen", "127.0.0.1:0")
    patient = ("--set=stale_seconds=3600", "--set=silence_seconds=3600")
    with (
        Server(folder / "up.log", "up", *arguments, *patient) as server,
        Client(server.wait_ready().address, state=folder / "state") as admin,
    ):
        token = admin.create_token("ada", "tenant-user", tenant="lab").token
        login = {
            "RACKWISE_SERVER": server.address,
            "RACKWISE_CA_FILE": folder / "state/ca.pem",
            "RACKWISE_TOKEN": token,
        }
        yield SimpleNamespace(admin=admin, login=login)


def test_the_example_is_granted_decodes_a_refusal_and_watches_its_job(example, site):
    *grants, refusal, rejection, granted, released = run(*example, **site.login).splitlines()
    assert sorted(grants) == sorted(f"granted {each.uuid} on n" for each in site.admin.get_node("n").devices)
    assert re.fullmatch(r"refused GPU_MEMORY_TOO_SMALL: job .too-large. cannot be placed.*", refusal)
    assert rejection == "  GPU_MEMORY_TOO_SMALL, on 1 of 1 nodes: need 1000000 MiB, have 23034"
    assert re.fullmatch(r"watched allocation\.granted by \S*ada", granted)
    assert re.fullmatch(r"watched allocation\.released by \S*ada", released)
    assert not list(site.admin.list_allocations())


def test_the_example_fails_with_a_revoked_token(example, site):
    made = site.admin.create_token(f"gone-{Path(example[-1]).stem}", "operator")
    site.admin.revoke_credentials(made.credential.id)
    done = attempt(*example, **site.login | {"RACKWISE_TOKEN": made.token})
    assert (done.returncode, done.stdout) == (1, "")
    assert "unauthenticated" in done.stderr.lower()


def test_the_example_trusts_no_other_authority(example, site, tmp_path):
    trustme.CA().cert_pem.write_to_path(other := tmp_path / "other.pem")
    done = attempt(*example, **site.login | {"RACKWISE_CA_FILE": other})
    assert (done.returncode, done.stdout) == (1, "")
    assert "certificate" in done.stderr


def test_the_generated_code_is_current():
    require_node_modules()
    require_program("protoc-gen-go-grpc")
    version = run(require_program("protoc-gen-go"), "--version").strip()
    if version not in (GO / "v1/job.pb.go").read_text():
        pytest.skip(f"needs the protoc-gen-go that made sdks/go, and not {version}")
    run(sys.executable, "scripts/generate_sdks.py", "--check")


def test_go_mod_requires_a_module_for_each_import_and_no_other():
    module = json.loads(run(require_program("go"), "mod", "edit", "-json", folder=GO))
    sources = "".join(path.read_text() for path in GO.rglob("*.go"))
    blocks = "".join(re.findall(r"^import \((.*?)^\)", sources, re.MULTILINE | re.DOTALL))
    outside = set(re.findall(r'"(\w+\.[\w.]+/.+)"', blocks))
    required = {each["Path"] for each in module["Require"]}
    assert {
        next((each for each in required if f"{path}/".startswith(f"{each}/")), path) for path in outside
    } == required
    assert f'"{module["Module"]["Path"]}/v1"' in blocks
