"""Which of the engine's images a tenant may use. All tenants share one store, so a login is asked for again."""

import asyncio
import hashlib
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from rackwise_node.containers.engine import PULL_SECONDS, Engine, EngineError, Image
from rackwise_node.containers.logins import environment_with, logins_of
from rackwise_node.state.state_file import StateFile

MAX_PULLS = 4

_IF_DELETED = "open every image in the engine's store to every tenant"


@dataclass(frozen=True, slots=True)
class _Pull:
    image: str
    start_seconds: float


class Images:
    """Pulls with a tenant's own logins. An image that came with a login is only for those whose own pull gave it."""

    def __init__(self, engine: Engine, login_files: Mapping[str, Path], state: Path) -> None:
        self._engine, self._login_files = engine, login_files
        self._room = asyncio.Semaphore(MAX_PULLS)
        # By an image's id, a digest of each tenant and logins that pulled it.
        self._private = StateFile(state / "private-images.json", TypeAdapter(dict[str, set[str]]), _IF_DELETED)
        # Written before a pull with a login, since its image is in the store before its id is known.
        self._pulls = StateFile(state / "private-pulls.json", TypeAdapter(dict[str, _Pull]), _IF_DELETED)
        self._interrupted = set(self._pulls.records)

    async def for_tenant(self, name: str, tenant: str) -> Image:
        """Run it by its id, since its name may pass to another image."""
        logins = logins_of(tenant, self._login_files)
        puller = hashlib.sha256(f"{tenant}\n".encode() + (logins or b"")).hexdigest()
        await self._settle_interrupted()
        if (image := await self._engine.image(name)) and await self._is_open_to(image, puller):
            return image
        async with self._room:
            if logins is not None:
                return await self._pull_privately(name, logins, puller)
            image = await self._pull(name, None)
        if image.id in self._private.records:
            self._admit(image, puller)
        return image

    async def _is_open_to(self, image: Image, puller: str) -> bool:
        if image.id not in self._private.records:
            for name in {pull.image for pull in self._pulls.records.values()}:
                # An engine stores an image a moment before it names it.
                if not image.is_named or ((arriving := await self._engine.image(name)) and arriving.id == image.id):
                    return False
        return puller in self._private.records.get(image.id, {puller})

    async def _pull_privately(self, name: str, logins: bytes, puller: str) -> Image:
        recorded = set(self._private.records)
        stored = await self._engine.image_ids()
        for removed in recorded - stored:
            self._private.records.pop(removed, None)
        self._pulls.records[key := secrets.token_hex(8)] = _Pull(name, time.time())
        try:
            self._pulls.save()
            image = await self._pull(name, logins)
            # One that was here before, and that no login brought, stays open to all.
            if image.id in self._private.records or image.id not in stored:
                self._admit(image, puller)
        except EngineError:
            self._forget(key)
            raise
        except BaseException:
            self._interrupted.add(key)  # Its image may have arrived all the same.
            raise
        self._forget(key)
        return image

    def _forget(self, key: str) -> None:
        self._interrupted.discard(key)
        self._pulls.records.pop(key, None)
        self._pulls.save_if_possible()

    async def _pull(self, name: str, logins: bytes | None) -> Image:
        with environment_with(logins) as environment:
            return await self._engine.pull(name, environment)

    def _admit(self, image: Image, *pullers: str) -> None:
        self._private.records.setdefault(image.id, set()).update(pullers)
        self._private.save()

    async def _settle_interrupted(self) -> None:
        """A pull can outlive the service that began it. Its image is then nobody's, until it is pulled again."""
        for key in self._interrupted.copy():
            if not (pull := self._pulls.records.get(key)):
                continue
            if image := await self._engine.image(pull.image):
                self._admit(image)
            if image or time.time() - pull.start_seconds > PULL_SECONDS:
                self._forget(key)
