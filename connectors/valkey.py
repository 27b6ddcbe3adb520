"""How to reach Valkey or Redis."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from connectors.errors import StreamtrainError


class ValkeyError(StreamtrainError):
    """It is down, slow, full, or has refused us."""


@dataclass(frozen=True)
class ValkeyAccess:
    """A task can take it along."""

    url: str
    password: str | None = field(default=None, repr=False)
    authorities: str | None = field(default=None, repr=False)
    """As PEM text, so that executors need no file."""

    def client(self, timeout_seconds: float) -> Any:
        """Any thread may use it. It connects when it must, and tries no command twice."""
        # Only a config with an online store should pay for this import.
        import valkey

        options: dict[str, Any] = {"password": self.password, "lib_name": None, "lib_version": None}
        if self.url.partition(":")[0] in ("valkeys", "rediss"):
            options |= {"ssl_ca_data": self.authorities, "ssl_check_hostname": True}
        return valkey.Valkey.from_url(
            self.url,
            socket_timeout=timeout_seconds,
            socket_connect_timeout=timeout_seconds,
            socket_keepalive=True,
            **options,
        )

    @contextmanager
    def explained_errors(self) -> Iterator[None]:
        """The client's own messages quote the command, and so its keys."""
        from valkey import exceptions

        try:
            yield
        except (exceptions.ValkeyError, OSError) as error:
            causes = {
                exceptions.AuthenticationError: "refused the sign-in: check its user and password",
                exceptions.NoPermissionError: "refused a command: allow keys under streamtrain:",
                exceptions.OutOfMemoryError: "is full: raise its maxmemory",
                exceptions.ReadOnlyError: "is a replica: give the trainer its primary",
                exceptions.TimeoutError: "did not answer in time",
                exceptions.ResponseError: "refused a command: it must not be in cluster mode",
            }
            own = (cause for kind, cause in causes.items() if isinstance(error, kind))
            cause = next(own, "cannot be reached: check its address, and whether it wants TLS")
            raise ValkeyError(f"the online store {self.url} {cause}") from None
