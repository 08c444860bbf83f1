"""Runs a resolved compose project without an engine: each container is a process, and each volume a folder.

Commands, variables, health checks and the order of `depends_on` are the project's own. Only places change: an address
becomes a port on loopback, and a path leads into the volume that this very container has there. So a container that
names a file it has not mounted, or dials a name that nobody serves, fails here as it would there.
"""

import json
import re
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack
from graphlib import TopologicalSorter
from pathlib import Path

from rackwise.runtime.server.listening import listen_pair
from tests.compose.project import IMAGE, image_environment, instruction
from tests.end_to_end.otlp_receiver import OtlpReceiver
from tests.postgres import USER, Postgres, find_programs
from tests.processes import RACKWISE, Server, clean_environment, eventually, free_address

METRICS_PORT = "9464"
_ADDRESS = re.compile(r"\b([a-z][a-z0-9-]*|0\.0\.0\.0|127\.0\.0\.1):(\d{4,5})\b")
_PATH = re.compile(r"(unix:)?(/.*)")


class _Collector(OtlpReceiver):
    @property
    def spans(self):
        return list(self._spans)


class Stack:
    def __init__(self, services):
        self.services, self.running = services, {}
        self._stack = ExitStack()
        # Short, for the sockets in it.
        self.folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="compose-", dir="/tmp")))
        self._stack.callback(self._kill)
        self.traces = self._stack.enter_context(_Collector())
        collector = self.traces.environment("grpc")["OTEL_EXPORTER_OTLP_ENDPOINT"].removeprefix("http://")
        self._postgres, self._addresses = None, {("jaeger", "4317"): collector}
        for name, service in services.items():
            if "--listen" in (command := service.get("command") or ()):
                self._addresses[name, command[command.index("--listen") + 1].partition(":")[2]] = self._free_pair()
                self._addresses[name, METRICS_PORT] = free_address()

    def up(self):
        """Ends when each service is healthy, and each one-off has succeeded."""
        order = TopologicalSorter({name: each.get("depends_on", ()) for name, each in self.services.items()})
        order.prepare()
        while order.is_active():
            names = order.get_ready()
            for name in names:
                self._start(name)
            for name in sorted(names, key=lambda each: "healthcheck" in self.services[each]):
                if "healthcheck" not in self.services[name]:
                    assert self.running[name].process.wait(120) == 0, self.running[name].output
                    del self.running[name]
            # Only what others depend on is waited for now, since a service may need one that starts after it.
            for name in names:
                if any(name in each.get("depends_on", ()) for each in self.services.values()):
                    self._wait_until_healthy(name)
            order.done(*names)
        for name in self.running:
            self._wait_until_healthy(name)

    def down(self):
        for server in self.running.values():
            server.process.terminate()
        for name in list(self.running):
            assert self.running[name].process.wait(60) == 0, self.running[name].output
            del self.running[name]
        self._postgres.stop(crash=False)

    def execute(self, name, *command, **variables):
        """As `docker compose exec` does."""
        return subprocess.run(
            self._command(name, command),
            capture_output=True,
            text=True,
            timeout=120,
            env=clean_environment(self._environment(name) | variables),
        )

    def is_healthy(self, name):
        kind, *command = self.services[name]["healthcheck"]["test"]
        assert kind == "CMD"
        return self.execute(name, *command).returncode == 0

    def metrics_address(self, name):
        return self._addresses[name, METRICS_PORT]

    def volume(self, name):
        (folder := self.folder / name).mkdir(mode=0o700, exist_ok=True)
        return folder

    def __enter__(self):
        return self

    def __exit__(self, *_exception):
        self._stack.close()

    def _kill(self):
        for server in self.running.values():
            server.stop(signal.SIGKILL)

    def _free_pair(self):
        taken = [int(address.partition(":")[2]) for address in self._addresses.values()]
        while True:
            address, _ = listen_pair("127.0.0.1:0", None)
            if all(abs(int(address.partition(":")[2]) - port) not in (0, 100) for port in taken):
                return address

    def _start(self, name):
        service = self.services[name]
        if service["image"] == IMAGE:
            command = self._command(name, [*json.loads(instruction("ENTRYPOINT")), *service["command"]])
            self.running[name] = Server(
                self.folder / f"{name}.log", environment=self._environment(name), program=command
            )
        elif name == "postgres":
            self._start_postgres(self._environment(name))
        else:
            assert name == "jaeger", "the receiver stands in for it"

    def _start_postgres(self, variables):
        """Like the image, it reads its variables only when it has no data yet."""
        if self._postgres:
            self._postgres.start()
            return
        assert variables["POSTGRES_USER"] == USER
        password = Path(variables["POSTGRES_PASSWORD_FILE"]).read_text().rstrip("\n")
        self._postgres = self._stack.enter_context(Postgres("fsync=off", "shared_buffers=32MB", password=password))
        self._postgres.sql(f"CREATE DATABASE {variables['POSTGRES_DB']}")
        self._addresses["postgres", "5432"] = self._postgres.address

    def _wait_until_healthy(self, name):
        def is_healthy():
            for server in self.running.values():
                assert server.process.poll() in (None, 0), server.output
            return self.is_healthy(name) or time.sleep(0.5)

        if name in self.running:
            # A check starts Python, so asking before the service has spoken would only slow it down.
            server = self.running[name]
            eventually(lambda: re.search("listening|standing by|ready on", server.output) or server.process.poll(), 120)
        if "healthcheck" in self.services[name]:
            eventually(is_healthy, 120)

    def _command(self, name, command):
        program, *arguments = command
        found = RACKWISE if program == "rackwise" else [shutil.which(program, path=find_programs())]
        return [*found, *(self._translate(name, each) for each in arguments)]

    def _environment(self, name):
        service = self.services[name]
        variables = (image_environment() if service["image"] == IMAGE else {}) | service.get("environment", {})
        if not any(each["target"] == variables.get("RACKWISE_STATE") for each in service["volumes"]):
            variables.pop("RACKWISE_STATE", None)
        translated = {key: self._translate(name, value) for key, value in variables.items()}
        return translated | {"HOME": self.volume(f"{name}.home"), "XDG_CONFIG_HOME": "", "no_proxy": "127.0.0.1"}

    def _translate(self, name, text):
        if found := _PATH.fullmatch(text):
            return (found[1] or "") + str(self._path(name, Path(found[2])))
        return _ADDRESS.sub(lambda each: self._addresses[name if each[1][0].isdigit() else each[1], each[2]], text)

    def _path(self, name, path):
        mounts = {Path(each["target"]): each for each in self.services[name]["volumes"]}
        for target, mount in mounts.items():
            if path.is_relative_to(target):
                return self._source(mount) / path.relative_to(target)
        inside = {target.name: mount for target, mount in mounts.items() if target.parent == path}
        assert inside, f"{name} has no volume at {path}"
        for child, mount in inside.items():
            if not (link := self.volume(f"{name}.mounts") / child).exists():
                link.symlink_to(self._source(mount))
        return self.volume(f"{name}.mounts")

    def _source(self, mount):
        if mount["type"] == "bind" and mount.get("read_only"):
            return Path(mount["source"])
        return self.volume(mount["source"].replace("/", "-"))  # Never the host's own folder.
