"""The config's `console` section."""

import ipaddress
from dataclasses import field
from typing import Annotated

from pydantic import AfterValidator, Field
from pydantic.dataclasses import dataclass

from connectors.ports import LOOPBACK
from streamtrain.config.labels import FeedName
from streamtrain.config.secrets import Secret
from streamtrain.config.types import STRICT, HttpUrl, Port

EVERYONE = "*"


def _network(text: str) -> str:
    try:
        return str(ipaddress.ip_network(text, strict=False))
    except ValueError:
        raise ValueError("write an address or a range, such as 10.0.3.0/24") from None


@dataclass(frozen=True, config=STRICT)
class ConsoleSettings:
    host: str = LOOPBACK
    port: Port = 8090
    url: HttpUrl | None = None
    """Where browsers reach it. It answers under no other name, apart from loopback's."""
    tokens: dict[str, Secret] = field(default_factory=dict)
    """By user, the token that they sign in with."""
    user_header: Annotated[str, Field(pattern=r"^[A-Za-z0-9-]{1,64}$")] | None = None
    """The header in which a proxy names the user that it has signed in."""
    trusted_proxies: tuple[Annotated[str, AfterValidator(_network)], ...] = ()
    """The addresses from which that header is believed."""
    analysts: tuple[str, ...] = ()
    """The users who may act. All others who sign in are viewers."""
    verdict_feed: FeedName | None = None
    """Unset, it is the first feed that can say both "fraud" and "good"."""

    def __post_init__(self) -> None:
        if self.tokens and self.user_header:
            raise ValueError("set tokens or user_header, not both")
        if bool(self.user_header) != bool(self.trusted_proxies):
            raise ValueError(
                "set both user_header and trusted_proxies, the addresses that may send it"
            )
        if self.analysts and not self.has_sign_in:
            raise ValueError("analysts needs a sign-in; set tokens or user_header too")
        if self.tokens and (unknown := set(self.analysts) - {EVERYONE, *self.tokens}):
            raise ValueError(f"analysts has {min(unknown)}, who has no token; add one")

    @property
    def has_sign_in(self) -> bool:
        return bool(self.tokens or self.user_header)
