"""Keeps a client that has a sign-in's key supplied with short-lived tokens."""

import time

from rackwise.errors import RackwiseError
from rackwise.facts.sign_in_keys import sign_token

_RENEW_SECONDS = 60


class TokenSigner:
    """Signs a new token each minute, by the server's clock once that has turned out to differ."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._offset_seconds = 0
        self._last = 0, ""

    def token(self) -> str:
        now_seconds, (made_seconds, token) = int(time.time()) + self._offset_seconds, self._last
        if not 0 <= now_seconds - made_seconds < _RENEW_SECONDS:
            self._last = now_seconds, (token := sign_token(self._key, now_seconds))
        return token

    def learn_from(self, error: RackwiseError) -> None:
        """Only for the control plane's errors: a node that set the clock could collect tokens for later."""
        if error.reason == "TOKEN_EXPIRED" and (seconds := error.metadata.get("server_seconds", "")).isdecimal():
            self._offset_seconds = int(seconds) - int(time.time())
