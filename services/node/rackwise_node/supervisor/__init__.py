"""The programs that run beside a workload, apart from the node service so that they outlive it.

They import only the standard library, to start quickly and stay small.
"""

import sys


def command(module: str, *arguments: str) -> list[str]:
    """The command line that runs `main` of one of these modules, without the site's packages."""
    root = __file__.rsplit("/", 3)[0]
    code = f"import sys; sys.path.append({root!r}); from {__name__}.{module} import main; main(*sys.argv[1:])"
    return [sys.executable, "-I", "-S", "-c", code, *arguments]
