"""The values that an expression that was stored without types gave, for those that rest on them."""

import math
from collections.abc import Mapping
from typing import Any

from streamtrain.expressions.definition import AMOUNT, ExpressionError, Input, Inputs
from streamtrain.expressions.program import Failure, Program, timestamp
from streamtrain.expressions.untyped import untyped_program
from streamtrain.records import times, values
from streamtrain.records.fields import Fields
from streamtrain.records.parser import further_time, time_reader
from streamtrain.records.readings import Readings
from streamtrain.records.schema import Schema


class UntypedEvaluator:
    def __init__(self, text: str, inputs: Inputs, schema: Schema, is_a_rule: bool) -> None:
        self._program: Program | Failure
        try:
            self._program = untyped_program(text, inputs)
        except ExpressionError as error:  # one that is too deep for this library
            self._program = Failure(str(error))
        self._schema = schema
        self._readings = Readings(schema)
        self._is_a_rule = is_a_rule

    def result(self, fields: Fields, time: int, computed: Mapping[str, float]) -> object:
        if isinstance(self._program, Failure):
            return self._program
        variables = self._program.variables
        try:
            given = {
                variable: self._value(wanted, {**fields, **computed}, time)
                for wanted, variable in variables.items()
            }
        except (ValueError, OverflowError) as error:
            return Failure(str(error))
        present = {variable: value for variable, value in given.items() if value is not None}
        if self._is_a_rule and len(present) < len(given):
            return False
        return self._program.results(present)[0]

    def _value(self, wanted: Input, fields: Fields, time: int) -> object:
        if wanted.type == "event":
            return timestamp(time)
        value = fields.get(AMOUNT if wanted.type == "amount" else wanted.name)
        if value is None:
            return None
        if wanted.type in ("amount", "number"):
            return self._rounded(self._readings.feature(value, time))
        if (text := values.parse_category(value)) is None:
            return None
        if wanted.type == "flag":
            return values.parse_flag(text)
        if wanted.type == "time":
            return timestamp(time_reader(self._schema, times.NEVER)(text))
        return self._by_its_spelling(text) if wanted.type == "any" else text

    def _rounded(self, number: Any) -> float | None:
        if not isinstance(number, int | float) or not math.isfinite(number):
            return None
        rounded = values.as_float32(number)
        return float(f"{rounded:.7g}") if self._is_a_rule else rounded

    def _by_its_spelling(self, text: str) -> object:
        if values.NUMBER.fullmatch(text):
            return int(text) if text.isdecimal() and 2**53 < int(text) < 2**63 else float(text)
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
        then = further_time(text, self._schema) if any(map(str.isdigit, text)) else None
        return text if then is None else timestamp(then)
