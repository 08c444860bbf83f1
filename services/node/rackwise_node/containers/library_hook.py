"""The OCI hook that lists the driver's libraries in a container's `ld.so.cache`, where Triton looks for them.

It is `python -m rackwise_node.containers.library_hook SERIES PATH...`, with the container's state on standard input.
SERIES is the driver's, or 0 if the image's forward-compatibility libraries may not be used.
"""

import json
import sys
from pathlib import Path

from rackwise_node.containers import loader_cache
from rackwise_node.containers.cuda_compat import compat_libraries
from rackwise_node.containers.root_folder import RootFolder

_CACHE = "/etc/ld.so.cache"


def list_libraries(folder: Path, series: int, paths: list[str]) -> None:
    if folder.samefile("/"):  # The host's cache is not the container's to change.
        return
    root, libraries = RootFolder(folder), {Path(path).name: path for path in paths}
    if series:
        libraries |= compat_libraries(root, series)
    try:
        with root.open(_CACHE) as file:
            cache = file.read(loader_cache.MAX_BYTES)
        if (changed := loader_cache.with_libraries(cache, libraries)) != cache:
            root.replace(_CACHE, changed)
    except FileNotFoundError:  # The image has no glibc, or no use for a cache.
        pass
    except (OSError, ValueError) as error:  # The loader finds the libraries all the same, so the start goes on.
        print(f"rackwise: the container's {_CACHE} stays as it is: {error}", file=sys.stderr)


if __name__ == "__main__":
    bundle = Path(json.load(sys.stdin)["bundle"])
    config = json.loads((bundle / "config.json").read_bytes())
    list_libraries(bundle / config["root"]["path"], int(sys.argv[1]), sys.argv[2:])
