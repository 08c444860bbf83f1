"""The cluster's objects in memory: listed once, and then kept up by watches. They can lag behind the API server."""

import asyncio
from collections.abc import Callable
from typing import Any, Generic, NoReturn

from rackwise.runtime.peers.outage import OutageLog
from rackwise.runtime.timing.pulse import Pulse
from rackwise_kubernetes.api import CLAIMS, NAMESPACES, NODES, PODS, Kind, KubeApi, KubeError, T
from rackwise_kubernetes.objects import Pod

RETRY_SECONDS = 1.0

_PAGE_SIZE = 500
_WATCH_SECONDS = 240
_TOO_OLD = 410


class Mirror(Generic[T]):
    def __init__(self, api: KubeApi, kind: Kind[T], **selection: str) -> None:
        self.items: dict[str, T] = {}
        self._has_listed = False
        self.pulse = Pulse()
        self.observers: list[Callable[[T | None, T | None], None]] = []
        """Each is given an object before and after a change."""
        self._api, self._kind, self._selection = api, kind, selection
        self._path = f"{kind.group}/{kind.plural}"

    async def listed(self) -> None:
        await self.pulse.until(lambda: self._has_listed)

    async def get(self, key: str) -> T | None:
        """Asks the API server for one that it lacks, which may just be new."""
        return self.items.get(key) or await self._api.find(self._kind, key)

    async def run(self) -> NoReturn:
        outage, version = OutageLog(f"watch the cluster's {self._kind.plural}"), ""
        while True:
            try:
                version = version or await self._list()
                query = {"resourceVersion": version, "allowWatchBookmarks": "true", **self._selection}
                async for event in self._api.stream(self._path, _WATCH_SECONDS, **query):
                    version = self._apply(event["type"], event["object"])
                    outage.worked()
            except KubeError as error:
                if error.status:  # The server is there, and may not know that version, as after a restore.
                    version = ""
                if error.status != _TOO_OLD:
                    outage.failed(error)
            await asyncio.sleep(RETRY_SECONDS)

    async def _list(self) -> str:
        listed: dict[str, T] = {}
        rest: dict[str, str] = {}
        while True:
            page = await self._api.call("GET", self._path, limit=_PAGE_SIZE, **self._selection, **rest)
            listed |= {each.key: each for each in map(self._kind.model.model_validate, page["items"] or ())}
            rest = {"continue": page["metadata"].get("continue", "")}
            if not rest["continue"]:
                break
        self._has_listed = True
        for key in self.items.keys() | listed.keys():
            self._put(key, listed.get(key))
        self.pulse.fire()
        return str(page["metadata"]["resourceVersion"])

    def _apply(self, change: str, content: Any) -> str:
        if change == "ERROR":
            raise KubeError(content.get("message", "the watch failed"), content.get("code", 0))
        if change != "BOOKMARK":
            item = self._kind.model.model_validate(content)
            self._put(item.key, None if change == "DELETED" else item)
            self.pulse.fire()
        return str(content["metadata"]["resourceVersion"])

    def _put(self, key: str, item: T | None) -> None:
        before = self.items.pop(key, None)
        if item:
            self.items[key] = item
        for observe in self.observers:
            observe(before, item)


class Cluster:
    def __init__(self, api: KubeApi, cluster_id: str, scheduler_name: str) -> None:
        self.api, self.id = api, cluster_id
        self.pods = Mirror(api, PODS, fieldSelector=f"spec.schedulerName={scheduler_name}")
        self.claims, self.namespaces, self.nodes = Mirror(api, CLAIMS), Mirror(api, NAMESPACES), Mirror(api, NODES)
        self.mirrors: tuple[Mirror[Any], ...] = (self.pods, self.claims, self.namespaces, self.nodes)

    def known_pod(self, key: str, uid: str) -> Pod | None:
        return _same(self.pods.items.get(key), uid)

    async def pod_now(self, key: str, uid: str) -> Pod | None:
        """From the API server. Nothing is released or evicted on the mirror's word alone."""
        return _same(await self.api.find(PODS, key), uid)


async def find_cluster_id(api: KubeApi) -> str:
    """The UID of kube-system, which lasts as long as the cluster, and is in its backups."""
    outage = OutageLog("reach the Kubernetes API server")
    while True:
        try:
            return str((await api.call("GET", NAMESPACES.path("kube-system")))["metadata"]["uid"])
        except KubeError as error:
            outage.failed(error)
        await asyncio.sleep(RETRY_SECONDS)


def _same(pod: Pod | None, uid: str) -> Pod | None:
    """A name is used again, as by each pod of a StatefulSet."""
    return pod if pod and pod.metadata.uid == uid else None
