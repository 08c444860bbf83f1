"""Which facility domains a node is in, from its labels. A domain's name is `level:path`."""

from collections.abc import Mapping

from rackwise.errors import invalid_field

LOCATION_LEVELS = ("site", "room", "row", "rack")
LEVELS = (*LOCATION_LEVELS, "pdu")


def domains_of(labels: Mapping[str, str]) -> tuple[str, ...]:
    """Outermost first. A level without a label is left out of the paths below it."""
    domains: list[str] = []
    path: list[str] = []
    for level in LOCATION_LEVELS:
        if value := labels.get(level):
            path.append(value)
            domains.append(f"{level}:{'/'.join(path)}")
    if pdus := labels.get("pdu"):
        # A PDU can feed several racks, so its name is unique within the site.
        site = f"{labels['site']}/" if labels.get("site") else ""
        domains += [f"pdu:{site}{pdu}" for pdu in dict.fromkeys(pdus.split(","))]
    return tuple(domains)


def check_location(field: str, labels: Mapping[str, str]) -> None:
    for level in LOCATION_LEVELS:
        if "," in labels.get(level, ""):
            raise invalid_field(f"{field}[{level}]", f"has several values, but a node is in one {level}")


def check_domain(field: str, domain: str) -> None:
    """For a call that takes only full names."""
    level, _, path = domain.partition(":")
    if level not in LEVELS or not path:
        raise invalid_field(field, "must be a domain's full name, such as rack:fra/a/1/r01")


def is_pdu(domain: str) -> bool:
    return domain.startswith("pdu:")
