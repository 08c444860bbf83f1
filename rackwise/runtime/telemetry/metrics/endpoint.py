"""The HTTP server that Prometheus scrapes. It has threads of its own, and lasts from one term to the next.

Anyone may connect, and the server of `prometheus_client` limits neither connections nor how often it collects.
"""

import gzip
import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from rackwise.runtime.startup import StartupError, resolve_address
from rackwise.runtime.telemetry.metrics.exposition import CONTENT_TYPE

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 32
_IDLE_SECONDS = 10
_POLL_SECONDS = 0.2
# Anyone who can connect can ask, so an answer is given again for this many times as long as it took to make.
_REUSE_FACTOR = 4
_MOST_REUSE_SECONDS = 5.0


@contextmanager
def serving(listen: str, collect: Callable[[], bytes]) -> Iterator[str]:
    """Gives the address, with its real port."""
    family, socket_address = min(resolve_address(listen, loopback_only=False), key=lambda found: found[0])
    try:
        server = _Server(family, socket_address, collect)
    except OSError as error:
        raise StartupError(
            f"cannot serve metrics on {listen}: {error.strerror}. Choose another address with --metrics-listen."
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, args=[_POLL_SECONDS], name="metrics", daemon=True).start()
        address = f"{listen.rpartition(':')[0]}:{server.server_address[1]}"
        print(f"Metrics are at http://{address}/metrics", flush=True)
        try:
            yield address
        finally:
            server.shutdown()


class _Server(ThreadingTCPServer):
    """The HTTP server for scrapes, which limits its connections and how often it collects."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(self, family: socket.AddressFamily, socket_address: Any, collect: Callable[[], bytes]) -> None:
        self.address_family = family
        self._collect = collect
        self._collecting = threading.Lock()
        self._connections = threading.Semaphore(MAX_CONNECTIONS)
        self._compressed, self._good_until = b"", float("-inf")
        super().__init__(socket_address, _Handler)

    def compressed_answer(self) -> bytes:
        with self._collecting:
            if (began := time.monotonic()) >= self._good_until:
                self._compressed = gzip.compress(self._collect(), compresslevel=1)
                ended = time.monotonic()
                self._good_until = ended + min(_REUSE_FACTOR * (ended - began), _MOST_REUSE_SECONDS)
            return self._compressed

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._connections.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        except OSError as error:
            log.debug("a scraper left early", extra={"cause": str(error)})
        finally:
            self._connections.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.exception("a scrape failed")


class _Handler(BaseHTTPRequestHandler):
    """Answers one request for /metrics."""

    server: _Server
    timeout = _IDLE_SECONDS

    def do_GET(self) -> None:
        if self.path.partition("?")[0] != "/metrics":
            self.send_error(HTTPStatus.NOT_FOUND, explain="The metrics are at /metrics")
            return
        body = self.server.compressed_answer()
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", CONTENT_TYPE)
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            self.send_header("Content-Encoding", "gzip")
        else:
            body = gzip.decompress(body)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        log.debug(format, *args)
