"""An NvidiaBackend in a process of its own, because a process can load only one NVML, and never unload it."""

import os
import pickle
import subprocess
import sys
import threading
from functools import partial


class NvidiaProcess:
    """Has the backend's methods. Each call runs on a new thread over there, as the node's workers would."""

    def __init__(self, environment, **options):
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **environment},
        )
        self._one_call = threading.Lock()
        self._send(options)

    def __getattr__(self, method):
        return partial(self._call, method)

    def start_and_forget(self, method, *arguments):
        self._send((method, arguments, False))

    def stop(self):
        """Ask it to exit, and return its exit status."""
        try:
            self._process.stdin.close()
            return self._process.wait(30)
        finally:
            self._process.kill()
            self._process.stdout.close()

    def _call(self, method, *arguments):
        with self._one_call:
            self._send((method, arguments, True))
            answer = pickle.load(self._process.stdout)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _send(self, message):
        pickle.dump(message, self._process.stdin)
        self._process.stdin.flush()


def _serve():
    from rackwise_node.backends.nvidia.backend import NvidiaBackend

    backend = NvidiaBackend(**pickle.load(sys.stdin.buffer))

    def run(method, arguments, wants_answer):
        try:
            answer = getattr(backend, method)(*arguments)
        except Exception as error:
            answer = error
        if wants_answer:
            os.write(sys.stdout.fileno(), pickle.dumps(answer))

    while sys.stdin.buffer.peek():
        threading.Thread(target=run, args=pickle.load(sys.stdin.buffer), daemon=True).start()


if __name__ == "__main__":
    _serve()
