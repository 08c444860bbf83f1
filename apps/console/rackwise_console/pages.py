"""One page of a list, for a view."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from rackwise import AsyncClient
from rackwise.errors import invalid_field
from rackwise_console import limits

T = TypeVar("T")


async def full_page(
    client: AsyncClient, request: Any, field: str, query: Mapping[str, str], rows: int = limits.PAGE_ROWS
) -> tuple[list[Any], str]:
    """The rows and the next page's token. A service cuts a slow page short, and that would look like the whole."""
    found: list[Any] = []
    request.page_token = query.get("page", "")
    for _ in range(limits.MAX_CALLS_PER_PAGE):
        request.page_size = rows - len(found)
        response = await client.call(request)
        found += getattr(response, field)
        request.page_token = response.next_page_token
        if len(found) >= rows or not request.page_token:
            break
    return found, request.page_token


def part_of(rows: Sequence[T], query: Mapping[str, str]) -> tuple[Sequence[T], str]:
    """The same, of a list that the console has whole."""
    page = query.get("page") or "0"
    if not (page.isdecimal() and len(page) < 10):
        raise invalid_field("the page", "is not one of this list's")
    end = int(page) + limits.PAGE_ROWS
    return rows[int(page) : end], str(end) * (end < len(rows))
