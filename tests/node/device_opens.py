"""A program that says which device nodes the kernel lets it open. Any user can run it."""

UNUSED_MAJOR = 4000  # No driver can have it.

# A node that no driver serves gives ENXIO, but only once the device filter has let it through.
_SCRIPT = """
for path; do
    case $( (LC_ALL=C; : < "$path") 2>&1 ) in
        "" | *"No such device"*) echo "opened $path" ;;
        *"not permitted"*) echo "refused $path" ;;
        *) echo "cannot tell about $path" >&2; exit 1 ;;
    esac
done
"""
OPENER = ("/bin/bash", "-c", _SCRIPT, "-")


def opened(output):
    return {line.removeprefix("opened ") for line in output.splitlines() if line.startswith("opened ")}
