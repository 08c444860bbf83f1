"""What the demo's jobs run. It does no work on a GPU, and needs only Python's own library, as any user can run it.

Its arguments are the program's name, the demo's address, and for `train`, how many seconds it takes.
"""

import os
import socket
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_FAILING_INDEX = "2"


class _Answer(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"hello from {os.environ['RACKWISE_DEVICES']}\n".encode())

    def log_message(self, *_arguments: object) -> None:
        if self.path != "/healthz":
            print("answered a request", flush=True)


def _wait_a_second(demo: str) -> None:
    """A job outlives its node service, so this one ends by itself if the demo was killed."""
    time.sleep(1)
    host, _, port = demo.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port))).close()
    except ConnectionError:
        sys.exit("the demo has gone")


def train(demo: str, seconds: str = "60") -> None:
    if not seconds.isdecimal():
        sys.exit("demo-train takes a number of seconds, such as 60")
    print(f"pretending to train on {os.environ.get('RACKWISE_DEVICES', 'no GPU')}", flush=True)
    for step in range(1, int(seconds) + 1):
        _wait_a_second(demo)
        if step == 3 and os.environ.get("RACKWISE_ARRAY_INDEX") == _FAILING_INDEX:
            sys.exit("this job of the array fails on purpose, to show what a failure looks like")
        print(f"step {step} of {seconds}", flush=True)


def serve(demo: str) -> None:
    if "PORT" not in os.environ:
        sys.exit("demo-serve needs a port: submit it as a service, with the ready path /healthz")
    server = ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), _Answer)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"listening on port {server.server_port}", flush=True)
    while True:
        _wait_a_second(demo)


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve(sys.argv[2])
    else:
        train(*sys.argv[2:4])
