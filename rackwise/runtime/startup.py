"""Why a service could not start."""


class StartupError(Exception):
    """A setting, a port or a state folder cannot be used. The message says which, and nothing was changed."""
