"""The host's container engine, through the commands that Podman and Docker have in common."""

import asyncio
import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from subprocess import DEVNULL, PIPE
from typing import NoReturn

from rackwise.errors import FailedPreconditionError
from rackwise.facts.names import clipped
from rackwise_node.processes.children import Child

COMMAND_SECONDS = 60.0
PULL_SECONDS = 1800.0

_RECONNECT_SECONDS = 2.0


class EngineError(FailedPreconditionError):
    """The engine ran a command to its end, and said that it failed."""


@dataclass(frozen=True, slots=True)
class Image:
    """An image in the engine's store."""

    id: str
    labels: Mapping[str, str]
    is_named: bool


class Engine:
    """The host's Podman or Docker."""

    def __init__(self, command: Sequence[str]) -> None:
        self._command = list(command)

    @property
    def command(self) -> list[str]:
        if self._command:
            return self._command
        if found := shutil.which("podman") or shutil.which("docker"):
            return [found]
        raise FailedPreconditionError(
            "this node has neither podman nor docker; see container_engine", reason="NO_ENGINE"
        )

    async def containers(self) -> dict[str, str]:
        """The names of all, running or not, by id."""
        listing = await self._run("ps", "--all", "--no-trunc", "--format", "{{.ID}} {{.Names}}")
        return {line.partition(" ")[0]: line.partition(" ")[2] for line in listing.splitlines()}

    async def has_started(self, container: str) -> bool:
        with suppress(EngineError):
            return (await self._run("container", "inspect", "--format", "{{.State.Running}}", container)) == "true\n"
        return False

    async def remove(self, container: str) -> None:
        await self._run("rm", "--force", "--volumes", container)

    async def image(self, name: str) -> Image | None:
        """None if the host lacks it."""
        try:
            (found, *_) = json.loads(await self._run("image", "inspect", name))
            is_named = bool(found.get("RepoTags") or found.get("RepoDigests"))
            return Image(_bare(found["Id"]), dict((found.get("Config") or {}).get("Labels") or {}), is_named)
        except EngineError:
            return None
        except (ValueError, AttributeError, LookupError, TypeError):
            raise FailedPreconditionError(f"the engine's account of {name} is not the JSON of an image") from None

    async def image_ids(self) -> set[str]:
        return set(map(_bare, (await self._run("images", "--all", "--quiet", "--no-trunc")).split()))

    async def pull(self, name: str, environment: Mapping[str, str] | None = None) -> Image:
        """The image is found by the id or the full name that the engine prints, since a short name may mean another."""
        printed = await self._run("pull", "--quiet", name, timeout_seconds=PULL_SECONDS, environment=environment)
        if image := await self.image(printed.strip().rpartition("\n")[2]):
            return image
        raise FailedPreconditionError(f"the engine pulled {name}, but does not have it")

    async def follow_events(self, on_event: Callable[[], None]) -> NoReturn:
        """An event is only a reason to look again, so one that is missed does no harm."""
        while True:
            with suppress(FailedPreconditionError):
                process = await self._start("events", "--filter", "type=container", errors=DEVNULL)
                try:
                    on_event()
                    while await process.stdout.read(1 << 16):
                        on_event()
                finally:
                    await _end(process)
            await asyncio.sleep(_RECONNECT_SECONDS)

    async def _run(
        self, *arguments: str, timeout_seconds: float = COMMAND_SECONDS, environment: Mapping[str, str] | None = None
    ) -> str:
        process = await self._start(*arguments, errors=PIPE, environment=environment)
        what = f"`{self.command[0]} {arguments[0]}`"
        try:
            async with asyncio.timeout(timeout_seconds):
                output, errors, _ = await asyncio.gather(process.stdout.read(), process.stderr.read(), process.wait())
        except TimeoutError:
            raise FailedPreconditionError(f"{what} took more than {timeout_seconds:g} s") from None
        finally:
            await _end(process)
        if process.returncode:
            last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
            raise EngineError(clipped(f"{what} failed: {last_line}"))
        return output.decode(errors="replace")

    async def _start(self, *arguments: str, errors: int, environment: Mapping[str, str] | None = None) -> Child:
        try:
            return await Child.start(
                [*self.command, *arguments], stdin=DEVNULL, stdout=PIPE, stderr=errors, env=environment
            )
        except OSError as error:
            raise FailedPreconditionError(f"cannot start {self.command[0]}: {error.strerror}") from None


def _bare(image_id: str) -> str:
    return image_id.removeprefix("sha256:")


async def _end(process: Child) -> None:
    process.kill()
    await process.wait()
