"""What the user has told `init`, which no guess overrules."""

from dataclasses import dataclass

from connectors.errors import UsageError
from streamtrain.config.settings import TimeUnit
from streamtrain.config.types import check_instant


@dataclass(frozen=True)
class Hints:
    label: str | None = None
    time: str | None = None
    time_format: str | None = None
    time_unit: TimeUnit | None = None
    time_origin: str | None = None
    id: str | None = None
    label_id: str | None = None

    def __post_init__(self) -> None:
        try:
            if self.time_origin:
                check_instant(self.time_origin)
        except ValueError as error:
            raise UsageError(f"--time-origin: {error}") from None
