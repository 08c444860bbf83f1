"""A small image registry on loopback, whose repositories can each ask for a login."""

import base64
import hashlib
import io
import json
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

OCI = "application/vnd.oci.image"


def _digest(blob):
    return f"sha256:{hashlib.sha256(blob).hexdigest()}"


def _basic(login):
    return base64.b64encode(login.encode()).decode()


class Registry:
    def __init__(self):
        self.logins_seen = set()
        self._files, self._readers = {}, {}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        self.address = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def push(self, repository, root, *, readers=None):
        """Returns the image's name. `readers` are the logins that may pull it, as USER:PASSWORD; None is anyone."""
        with tarfile.open(fileobj=(layer := io.BytesIO()), mode="w") as archive:
            archive.add(root, arcname=".")
        rootfs = {"type": "layers", "diff_ids": [_digest(layer.getvalue())]}
        settings = {"Labels": {"runtime": "", "repository": repository}}
        config = json.dumps({"architecture": "amd64", "os": "linux", "config": settings, "rootfs": rootfs}).encode()

        def stored(kind, blob):
            self._files[f"/v2/{repository}/blobs/{_digest(blob)}"] = blob
            return {"mediaType": f"{OCI}.{kind}", "digest": _digest(blob), "size": len(blob)}

        parts = {"config": stored("config.v1+json", config), "layers": [stored("layer.v1.tar", layer.getvalue())]}
        manifest = {"schemaVersion": 2, "mediaType": f"{OCI}.manifest.v1+json", **parts}
        self._files[f"/v2/{repository}/manifests/latest"] = json.dumps(manifest).encode()
        self._readers[repository] = readers
        return f"{self.address}/{repository}"

    def login_file(self, path, login):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"auths": {self.address: {"auth": _basic(login)}}}))
        return path

    def settings_file(self, path):
        """For CONTAINERS_REGISTRIES_CONF. It allows plain HTTP here, and searches no other registry."""
        path.write_text(f'[[registry]]\nlocation = "{self.address}"\ninsecure = true\n')
        return path

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, path, authorization):
        login = base64.b64decode(authorization.removeprefix("Basic ")).decode()
        self.logins_seen.add(login)
        if path not in self._files:
            return (401 if path == "/v2/" else 404), b"{}"
        if (readers := self._readers[path.split("/")[2]]) is not None and login not in readers:
            return 401, b'{"errors": [{"code": "UNAUTHORIZED", "message": "authentication required"}]}'
        return 200, self._files[path]

    def _handler(self):
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                status, body = answer(self.path, self.headers.get("Authorization", ""))
                self.send_response(status)
                self.send_header("WWW-Authenticate", 'Basic realm="tests"')
                self.send_header("Content-Type", f"{OCI}.manifest.v1+json" if status == 200 else "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_arguments):
                pass

        return Handler
