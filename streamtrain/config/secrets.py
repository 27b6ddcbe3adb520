"""Passwords and tokens. Each is read only by the process that needs it, and never shown."""

import os
from dataclasses import field

from pydantic import model_validator
from pydantic.dataclasses import dataclass

from streamtrain.config.types import STRICT, LocalPath
from streamtrain.errors import ConfigError


@dataclass(frozen=True, config=STRICT)
class Secret:
    """Written as `{env: NAME}`, as `{file: PATH}`, or as the secret itself."""

    env: str | None = None
    file: LocalPath | None = None
    value: str | None = field(default=None, repr=False)

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: object) -> object:
        return {"value": given} if isinstance(given, str) else given

    def __post_init__(self) -> None:
        if sum(source is not None for source in (self.env, self.file, self.value)) != 1:
            raise ValueError("write either {env: NAME} or {file: PATH}")

    def reveal(self, key: str) -> str:
        """`key` names the setting in messages."""
        if self.file:
            try:
                found = self.file.read_text("utf-8-sig").strip()
            except (OSError, UnicodeError):
                raise ConfigError(f"{key}: cannot read {self.file} as UTF-8 text") from None
        else:
            # A variable that was made from a file, or a YAML block, ends in a line break.
            found = (self.value or os.environ.get(self.env or "", "")).rstrip("\r\n")
        if not found:
            raise ConfigError(
                f"{key}: {self.file or self.env or 'it'} is empty or unset; fill it in"
            )
        return found
