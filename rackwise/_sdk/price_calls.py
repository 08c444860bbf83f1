"""The operations on prices."""

from collections.abc import Iterable

from rackwise._sdk.shapes import Call, Listing, whole_response
from rackwise.v1 import price_pb2 as pb


def apply_prices(
    prices: Iterable[pb.Price],
    *,
    currency: str = "",
    remove: Iterable[pb.Price] = (),
    prune: bool = False,
    validate_only: bool = False,
) -> Call[pb.ApplyPricesResponse]:
    """Sets prices, all or nothing. An amount is a decimal in a string, and one without a start begins now.

    The first price needs the `currency`. `remove` names prices by their pool, model, kind and start. With `prune`,
    only the listed ones apply from now on.
    """
    request = pb.ApplyPricesRequest(
        prices=prices, currency=currency, removed_prices=remove, prune=prune, validate_only=validate_only
    )
    return Call(request, whole_response)


def list_prices(*, tenant: str = "", include_past: bool = False) -> Listing[pb.PriceStatus]:
    """Those in force and to come. With a tenant, or for a tenant's caller, only those of the pools that it may use."""
    return Listing(pb.ListPricesRequest(tenant=tenant, include_past=include_past), lambda response: response.prices)
