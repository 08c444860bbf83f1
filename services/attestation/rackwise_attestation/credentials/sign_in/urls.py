"""Pure rule: which URLs a secret or a person may be sent to."""

from urllib.parse import urlsplit

from rackwise.addresses import is_loopback

MAX_URL_CHARS = 2048


def is_on_loopback(url: str) -> bool:
    return is_loopback(f"{urlsplit(url).hostname}:0")


def url_problem(url: str, *, allow_loopback: bool = True) -> str:
    """Empty for a good one."""
    if len(url) > MAX_URL_CHARS:
        return f"has over {MAX_URL_CHARS} characters"
    try:
        parts = urlsplit(url)
        is_whole = parts.hostname and parts.port != 0 and parts.scheme in ("http", "https")
    except ValueError:
        is_whole = False
    # Browsers take a backslash for a slash, and so would find another host in the URL than this does.
    if not (is_whole and url.isascii() and url.isprintable()) or set(url) & set(" \\#") or "@" in parts.netloc:
        return "must be a URL such as https://login.example.com, without a user, a fragment or spaces"
    if parts.scheme == "http" and not (allow_loopback and is_on_loopback(url)):
        return "must start with https://, since it is not on loopback"
    return ""
