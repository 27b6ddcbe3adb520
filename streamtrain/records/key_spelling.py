"""The one spelling of a key, by which activity, lists and erasure know it.

A key's kind is told from its value, so no config has to say which fields are addresses.
"""

import ipaddress
import re
from collections.abc import Iterable
from functools import lru_cache

from streamtrain.records.booleans import AS_IN_JSON
from streamtrain.records.values import tidied

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Network = ipaddress.IPv4Network | ipaddress.IPv6Network

WORDS_FOR_NONE = frozenset(
    (
        *("null", "(null)", "<null>", "\\n", "nil", "none", "(none)", "undefined", "nan", "nat"),
        *("na", "n/a", "#n/a", "<na>", "n.a.", "unknown", "missing", "not available", "not set"),
        *("(not set)", "-", "--", "?", "0.0.0.0", "::", "00000000-0000-0000-0000-000000000000"),
    )
)
MAY_HAVE_ANOTHER_SPELLING = "|".join(
    (
        r"[^ -~]|^[^A-Z]*[A-Z].*@|^[^@]*@.*(?:[A-Z]|\.$)",  # an e-mail address
        r":|^0\d+\.|\.0\d",  # an IP address
        r"^\d{4}[ -]\d",  # a card's number
        f"^(?:{'|'.join(AS_IN_JSON)})$",
    )
)
"""It finds every text that `canonical` could change."""

_MAY_HAVE_ANOTHER_SPELLING = re.compile(MAY_HAVE_ANOTHER_SPELLING, re.ASCII)
_EMAIL = re.compile(r"[^@\s]+@[^@\s]+")
_IPV4 = re.compile(r"(\d{1,3})\.(\d{1,3})\.(\d{1,3})\.(\d{1,3})", re.ASCII)
_GROUPED_CARD = re.compile(r"\d{4}(?:[ -]\d{1,7}){2,4}", re.ASCII)
_RANGE_END = re.compile(r"[\d.]*|[\da-f.]*:[\da-f.:]*", re.ASCII | re.IGNORECASE)
_WILDCARD = re.compile(r"(?:\d{1,3}\.){1,3}\*(?:\.\*){0,2}", re.ASCII)
_CARD_LENGTHS = range(13, 20)


def canonical(text: str) -> str:
    """An e-mail address in lower case, an IP address as its RFCs write it, or a card's digits.

    A boolean, which may be one field of a key, is spelled as in JSON.
    """
    if not _MAY_HAVE_ANOTHER_SPELLING.search(text):
        return text
    if text in AS_IN_JSON:
        return AS_IN_JSON[text]
    if _EMAIL.fullmatch(text):
        return text.lower().rstrip(".")
    if (address := address_in(text)) is not None:
        return str(address)
    digits = text.replace(" ", "").replace("-", "")
    return digits if _GROUPED_CARD.fullmatch(text) and len(digits) in _CARD_LENGTHS else text


@lru_cache(maxsize=16)
def words_for_none(placeholders: tuple[str, ...]) -> frozenset[str]:
    """In lower case, with a config's own."""
    return WORDS_FOR_NONE.union(canonical(tidied(word)).lower() for word in placeholders)


def key_text(text: str | None, placeholders: frozenset[str]) -> str | None:
    """One field of a key in its one spelling, or None if it is among `words_for_none`."""
    if text is None:
        return None
    spelled = canonical(text)
    return None if spelled.lower() in placeholders else spelled


def address_in(text: str) -> Address | None:
    """An IPv4 address within an IPv6 one is that IPv4 address."""
    if octets := _IPV4.fullmatch(text):
        numbers = [int(octet) for octet in octets.groups()]
        return ipaddress.IPv4Address(bytes(numbers)) if max(numbers) < 256 else None
    if text.count(":") < 2:
        return None
    try:
        address = ipaddress.IPv6Address(text.removeprefix("[").removesuffix("]").partition("%")[0])
    except ValueError:
        return None
    return address.ipv4_mapped or address


def networks_in(text: str) -> list[Network]:
    """Of `198.51.100.0/24` or `198.51.100.7-198.51.100.9`. Empty if the text is no range.

    Raises ValueError for one that starts as a range does, and is none.
    """
    start, mark, rest = text.partition("/" if "/" in text else "-")
    start, rest = start.strip(), rest.strip()
    first = address_in(start) if mark else None
    if _WILDCARD.fullmatch(text):
        raise ValueError("a range has no wildcards")
    if first is None or not _RANGE_END.fullmatch(rest):
        return []
    if mark == "/":
        is_mapped = first.version == 4 and ":" in start and rest.isdecimal()
        return [ipaddress.ip_network(f"{first}/{int(rest) - 96 if is_mapped else rest}", False)]
    last = address_in(rest)
    if last is None or last.version != first.version:
        raise ValueError("its end is not an address like its start")
    return list(ipaddress.summarize_address_range(first, last))


Prefix = tuple[int, int]
"""A range's IP version, and how many of its leading bits are fixed."""


def network_text(network: Network) -> str:
    """What a range is hashed as. A range of one address is that address."""
    if network.num_addresses == 1:
        return str(network.network_address)
    [text] = ranges_around(network.network_address, [(network.version, network.prefixlen)])
    return text


def ranges_around(address: Address, prefixes: Iterable[Prefix]) -> list[str]:
    """The `network_text` of each range of these sizes that has the address."""
    number, version, bits = int(address), address.version, address.max_prefixlen
    return [
        f"\x1eIPv{version} {number >> (bits - length):x}/{length}"
        for own, length in prefixes
        if own == version
    ]
