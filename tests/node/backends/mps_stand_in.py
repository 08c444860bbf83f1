"""A stand-in for nvidia-cuda-mps-control: with -d a real daemon, and otherwise its front end.

In the daemon's log folder, `control.log` gets a line for its start and for each command, and a test lists the
clients of its one server in `clients`. It exits on `quit`, when its socket goes, or with the test process.
"""

import os
import socket
import sys
from pathlib import Path

SERVER_PID = "4242"
LIFETIME_TICKS = 1200
TICK_SECONDS = 0.1
CONTROL = Path("control")  # Relative to the pipe folder, whose own path may be too long for a socket.


def install_mps(folder):
    folder.mkdir(parents=True, exist_ok=True)
    program = folder / "nvidia-cuda-mps-control"
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -I -S "{__file__}" {os.getpid()} "$@"\n')
    program.chmod(0o755)


def _note(line):
    with Path(os.environ["CUDA_MPS_LOG_DIRECTORY"], "control.log").open("a") as log:
        print(line, file=log)


def _is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def _answer(line):
    clients_file = Path(os.environ["CUDA_MPS_LOG_DIRECTORY"], "clients")
    clients = clients_file.read_text().split() if clients_file.exists() else []
    match line.split():
        case ["get_server_list"]:
            return SERVER_PID if clients else ""
        case ["get_client_list", server] if server == SERVER_PID:
            return "\n".join(clients)
        case ["terminate_client", server, client] if server == SERVER_PID and client in clients:
            killed = "zombie" in Path("/proc", client, "status").read_text()
            _note(f"{line} {'too late' if killed else 'in time'}")
            return "0"
        case ["set_default_active_thread_percentage", percent]:
            _note(line)
            return f"{float(percent)}"
        case ["quit"]:
            _note(line)
            CONTROL.unlink()
            return ""
    return "Invalid command"


def _serve(test_pid, options):
    if _connect():
        sys.exit("An instance of this daemon is already running")
    CONTROL.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind("control")
    listener.listen()
    listener.settimeout(TICK_SECONDS)
    if pid := os.fork():
        Path("nvidia-cuda-mps-control.pid").write_text(f"{pid}\n")
        _note(" ".join(["start", os.environ["CUDA_VISIBLE_DEVICES"], *options]))
        return
    for _ in range(LIFETIME_TICKS):
        if not (_is_alive(test_pid) and CONTROL.exists()):
            return
        try:
            with listener.accept()[0] as caller:
                caller.sendall(_answer(caller.recv(4096).decode().strip()).encode())
        except OSError:
            continue


def _connect():
    caller = socket.socket(socket.AF_UNIX)
    return None if caller.connect_ex("control") else caller


def _main(test_pid, *arguments):
    pipes = os.environ["CUDA_MPS_PIPE_DIRECTORY"]
    if not Path(pipes).is_dir():
        sys.exit("Cannot find MPS control daemon process")
    os.chdir(pipes)
    if arguments[:1] == ("-d",):
        _serve(int(test_pid), arguments[1:])
    elif caller := _connect():
        caller.sendall(sys.stdin.buffer.read())
        caller.shutdown(socket.SHUT_WR)  # A node that is killed may have sent nothing, which the daemon would wait for.
        print(caller.recv(4096).decode())
    else:
        sys.exit("Cannot find MPS control daemon process")


if __name__ == "__main__":
    _main(*sys.argv[1:])
