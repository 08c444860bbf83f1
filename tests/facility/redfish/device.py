"""A Redfish device on loopback: a real HTTP or HTTPS server whose answers a test sets."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def metrics(watts):
    return {"PowerWatts": {"Reading": watts}}


def link(path):
    return {"@odata.id": path}


def answer(status=200, body=b"", **headers):
    def respond(request):
        request.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            request.send_header(name.replace("_", "-"), str(value))
        request.end_headers()
        request.wfile.write(body)

    return respond


def hang(request):
    request.server.stopping.wait()


def drip(request):
    request.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n")
    while not request.server.stopping.wait(0.01):
        request.wfile.write(b" ")


def flood(request):
    request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
    while not request.server.stopping.is_set():
        request.wfile.write(b" " * 65536)


def raw(content):
    def respond(request):
        request.wfile.write(content)
        request.close_connection = True

    return respond


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):
            super().handle()

    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        route = self.server.routes.get(self.path, answer(404))
        (route if callable(route) else answer(200, json.dumps(route).encode()))(self)

    def log_message(self, *_arguments):
        pass


class Device(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, routes, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.routes, self.requests, self.stopping = routes, [], threading.Event()
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def server_bind(self):
        # The base class also looks up the host's name.
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def stop(self):
        self.stopping.set()
        self.shutdown()
        self.server_close()
