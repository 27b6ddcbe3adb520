"""Gives compiled expressions a record's values. Requests and landed rows both come this way."""

import math
from collections.abc import Iterator, Mapping, Sequence

from streamtrain.expressions.definition import AMOUNT, RECORD
from streamtrain.expressions.program import Program, timestamp
from streamtrain.expressions.syntax import Node
from streamtrain.records.fields import Fields
from streamtrain.records.readings import Reader, Readings
from streamtrain.records.schema import Schema

_NOTHING: Mapping[str, float] = {}


class Evaluator:
    """`fields` are always a record's kept fields, and `computed` its score and activity."""

    def __init__(self, trees: Sequence[Node], schema: Schema) -> None:
        readings = Readings(schema)
        self._program = Program(trees, readings.convert)
        self._of_time: list[str] = []
        self._of_amount: list[str] = []
        self._of_computed: list[tuple[str, str]] = []
        self._of_fields: list[tuple[str, str, Reader]] = []
        for wanted, variable in self._program.variables.items():
            if wanted.type == "event":
                self._of_time.append(variable)
            elif wanted.type == "amount":
                self._of_amount.append(variable)
            elif wanted.type == "computed":
                self._of_computed.append((variable, wanted.name))
            else:
                name = wanted.name.removeprefix(RECORD)
                self._of_fields.append((variable, name, readings.reader(wanted)))

    def results(self, fields: Fields, time: int) -> list[object]:
        return self._program.results(self._values(fields, time, _NOTHING, False))

    def unless_false(
        self, fields: Fields, time: int, computed: Mapping[str, float], at_worst: bool = False
    ) -> Iterator[tuple[int, object]]:
        """With `at_worst`, an amount that has no rate is larger than any, and else missing."""
        return self._program.unless_false(self._values(fields, time, computed, at_worst))

    def _values(
        self, fields: Fields, time: int, computed: Mapping[str, float], at_worst: bool
    ) -> dict[str, object]:
        values: dict[str, object] = {}
        for variable, name, read in self._of_fields:
            if name in fields and (value := read(fields[name], time)) is not None:
                values[variable] = value
        for variable, name in self._of_computed:
            if not math.isnan(number := computed.get(name, math.nan)):
                values[variable] = number
        for variable in self._of_time:
            values[variable] = timestamp(time)
        if AMOUNT in fields and (at_worst or not is_unpriced(fields)):
            values.update(dict.fromkeys(self._of_amount, fields[AMOUNT]))
        return values


def is_unpriced(fields: Fields) -> bool:
    return fields.get(AMOUNT) == math.inf
