"""The config's `spark` section."""

from dataclasses import field
from typing import Annotated

from pydantic import Field, model_validator
from pydantic.dataclasses import dataclass

from streamtrain.config.types import STRICT

_Size = Annotated[str, Field(pattern=r"^\d+[kmgtKMGT]?[bB]?$")]


@dataclass(frozen=True, config=STRICT)
class SparkSettings:
    master: str | None = None
    """Unset, Spark runs inside the trainer, with a few more slots than a fit has workers."""
    memory_overhead: _Size | None = None
    """Each executor's room beside its heap, which is where XGBoost and Python keep the rows."""
    conf: dict[str, str] = field(default_factory=dict, repr=False)
    """Any of Spark's own settings. They may also stand directly in this section."""

    @model_validator(mode="before")
    @classmethod
    def _gather_dotted_keys(cls, given: object) -> object:
        if not isinstance(given, dict) or not isinstance(given.get("conf", {}), dict):
            return given
        dotted = {key: value for key, value in given.items() if "." in key} | given.get("conf", {})
        conf = {f"spark.{key.removeprefix('spark.')}": value for key, value in dotted.items()}
        return {key: value for key, value in given.items() if "." not in key} | {"conf": conf}

    def settings(self) -> dict[str, str]:
        named = {"spark.master": self.master, "spark.executor.memoryOverhead": self.memory_overhead}
        return self.conf | {key: value for key, value in named.items() if value}

    @property
    def task_cpus(self) -> int:
        given = self.conf.get("spark.task.cpus", "")
        return int(given) if given.isdecimal() else 1

    @property
    def is_local(self) -> bool:
        return self.settings().get("spark.master", "local").startswith("local")
