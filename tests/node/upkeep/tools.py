"""Stand-ins for the programs that checks and repairs run. They use only the shell's own commands."""

import shlex


def install(host, name, body):
    path = host.environment["PATH"] / name
    path.write_text(f'#!/bin/sh\necho "$*" >> {shlex.quote(f"{path}.calls")}\n{body}\n')
    path.chmod(0o755)
    return path


def calls(host, name):
    path = host.environment["PATH"] / f"{name}.calls"
    return path.read_text().splitlines() if path.exists() else []


def install_smi(host, *, resets=True, but_for="no card"):
    """As the real one, it refuses a reset while NVML or the persistence daemon has the card open."""
    changes, persistence = f"{host.environment['NVML_DOUBLE_SCENARIO']}.changes", host.state.with_name("persistence")
    persistence.write_text("1\n")
    install(
        host,
        "nvidia-smi",
        f"""read -r persistent < {persistence}
case "$3" in
--query-gpu=persistence_mode) [ "$persistent" = 1 ] && echo Enabled || echo Disabled;;
-pm) echo "$4" > {persistence};;
--gpu-reset)
    [ "$2" = "{but_for}" ] && {{ echo "GPU $2: Unknown Error"; exit 255; }}
    while IFS== read -r key value; do [ "$key" = host.users ] && users=$value; done < {changes}
    [ "$users $persistent {resets}" = "0 0 True" ] || {{ echo "GPU $2: In use by another client"; exit 255; }};;
*) exit 2;;
esac""",
    )
    return persistence


def install_dcgmi(host, failing):
    """It numbers the cards backwards, and fails the one whose number is in the file `failing`."""
    rows = "".join(
        f"| {number}      | Name: NVIDIA H100 80GB HBM3 |\n|        | Device UUID: {uuid} |\n+--------+---+\n"
        for number, uuid in enumerate(reversed(host.uuids))
    )
    failing.write_text("none\n")
    install(
        host,
        "dcgmi",
        f"""read -r failing < {failing}
[ "$failing" = engine ] && {{ echo "Error: unable to establish a connection to the specified host"; exit 255; }}
[ "$1" = discovery ] && {{ echo '{rows}'; exit 0; }}
[ "$5" = "$failing" ] && {{ echo "| Page Retirement/Row Remap | Fail |"; exit 226; }}
echo "| Denylist | Pass |" """,
    )
