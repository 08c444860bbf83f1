"""Label selectors, as the contract writes them."""

import re


def selects(selector, labels):
    terms = re.findall(r"(?:[^,(]|\([^)]*\))+", selector)
    return all(_term_holds(term.strip(), labels) for term in terms if term.strip())


def _term_holds(term, labels):
    comparison = re.fullmatch(r"(\S+)\s+(in|notin)\s*\((.*)\)", term) or re.fullmatch(r"(.+?)\s*(!=|==?)(.*)", term)
    if not comparison:
        return (term.removeprefix("!").strip() in labels) != term.startswith("!")
    key, operator, wanted = comparison.groups()
    has = key in labels and any(value.strip() in labels[key].split(",") for value in wanted.split(","))
    return has != (operator in ("!=", "notin"))
