"""Turns parsed features into the matrix that a booster takes. Stored with every version."""

import hashlib
import math
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamtrain.errors import FitError
from streamtrain.records.booleans import SPELLINGS_OF, spelled_as_in
from streamtrain.records.parser import FeatureValues
from streamtrain.records.schema import Schema
from streamtrain.records.tables import features_as

Matrix = NDArray[np.float32]

# XGBoost's splits on sets of categories overfit on ids, so larger fields go in as plain codes.
MAX_SET_SPLIT_CATEGORIES = 100
MAX_CATEGORIES = 1_000_000


class CategoryCodes(msgspec.Struct, frozen=True):
    """One field's codes. A code is never renumbered or reused, since clients may hold it."""

    codes: dict[str, int] = {}
    next_code: int = 0
    set_splits: bool = True
    erased: dict[str, int] = {}
    """The codes of erased categories, by their hashes under `salt`."""
    salt: str = ""

    def extended(self, present: set[str]) -> "CategoryCodes":
        new = sorted(present - self.codes.keys())
        added = {name: self.next_code + position for position, name in enumerate(new)}
        return CategoryCodes(self.codes | added, self.next_code + len(new), self.set_splits)

    def narrowed(self, present: set[str]) -> "CategoryCodes":
        kept = {name: code for name, code in self.codes.items() if name in present}
        return CategoryCodes(kept, self.next_code, self.next_code <= MAX_SET_SPLIT_CATEGORIES)

    def learning(self, name: str, present: set[str], cold: bool) -> "CategoryCodes":
        if len(present) > MAX_CATEGORIES:
            raise FitError(
                f"{name} has over {MAX_CATEGORIES:,} categories, as ids do: leave it out"
            )
        present = self._with_one_spelling(present)
        return self.extended(present).narrowed(present) if cold else self.extended(present)

    def encode(self, categories: Sequence[object]) -> list[float]:
        """A category without a code is missing."""
        codes = self.codes
        return [
            (codes[name] if name in codes else self._unlisted_code(name))
            if isinstance(name, str)
            else math.nan
            for name in categories
        ]

    def _unlisted_code(self, name: str) -> float:
        """That of an erased category, or of a boolean in another spelling."""
        for spelling in (name, *SPELLINGS_OF.get(name, ())):
            if spelling in self.codes:
                return self.codes[spelling]
            if self.erased and (hashed := self._hashed(spelling)) in self.erased:
                return self.erased[hashed]
        return math.nan

    def _with_one_spelling(self, present: set[str]) -> set[str]:
        """A boolean keeps the spelling that has a code. A new one takes one of those present."""
        booleans = present.intersection(SPELLINGS_OF)
        if not booleans:
            return present
        coded = {spelled_as_in(text, self.codes) for text in booleans}.intersection(self.codes)
        new = {
            next(each for each in SPELLINGS_OF[text] if each in booleans)
            for text in booleans
            if coded.isdisjoint(SPELLINGS_OF[text])
        }
        return (present - booleans) | coded | new

    def without(self, names: Collection[str]) -> "CategoryCodes":
        """These keep their codes, so that no score changes, but can no longer be read."""
        salted = msgspec.structs.replace(self, salt=self.salt or os.urandom(16).hex())
        erased = {salted._hashed(name): code for name, code in self.codes.items() if name in names}
        kept = {name: code for name, code in self.codes.items() if name not in names}
        return (
            msgspec.structs.replace(salted, codes=kept, erased=self.erased | erased)
            if erased
            else self
        )

    def _hashed(self, name: str) -> str:
        return hashlib.blake2b(name.encode(), key=self.salt.encode(), digest_size=16).hexdigest()

    def encode_column(self, column: pa.ChunkedArray) -> pa.Array:
        distinct = column.combine_chunks().dictionary_encode()
        codes = pa.array(self.encode(distinct.dictionary.to_pylist()), pa.float32())
        return codes.take(distinct.indices)


class Encoding(msgspec.Struct, frozen=True):
    schema: Schema
    categories: dict[str, CategoryCodes]
    missing: float | None = None
    """A number that stands for a missing value, as it did when an imported model was trained."""

    @classmethod
    def following(cls, parent: "Encoding | None", schema: Schema) -> Self:
        known = parent.categories if parent else {}
        codes = {name: known.get(name, CategoryCodes()) for name in schema.categorical}
        return cls(schema, codes, parent.missing if parent else None)

    @property
    def feature_types(self) -> tuple[str, ...]:
        by_sets = {name for name, field in self.categories.items() if field.set_splits}
        return tuple("c" if name in by_sets else "q" for name in self.schema.features)

    def learn(self, rows: pa.Table, cold: bool, given_out: "GivenOut | None" = None) -> "Encoding":
        """Gives codes to the new categories in `rows`.

        Only a cold fit, which keeps no older tree, may retire the categories that `rows` lacks
        or change how a field is split.
        """
        columns = dict(zip(self.schema.features, features_as(rows, self.schema), strict=True))
        found = {n: set(columns[n].drop_null().unique().to_pylist()) for n in self.categories}
        return self.with_categories(found, cold, given_out)

    def with_categories(
        self, found: Mapping[str, set[str]], cold: bool, given_out: "GivenOut | None" = None
    ) -> "Encoding":
        learned = {}
        for name, codes in self.categories.items():
            codes = given_out.reserved(name, codes, found[name]) if given_out else codes
            learned[name] = codes.learning(name, found[name], cold)
        return Encoding(self.schema, learned, self.missing)

    def encode_table(self, rows: pa.Table) -> Matrix:
        matrix = np.empty((rows.num_rows, len(self.schema.features)), np.float32)
        for position, column in enumerate(features_as(rows, self.schema)):
            field = self.categories.get(self.schema.features[position])
            matrix[:, position] = field.encode_column(column) if field else column
        return self.without_missing(matrix)

    def encode_values(self, rows: Sequence[FeatureValues]) -> Matrix:
        """As `encode_table`, without the cost of building a table for a few rows."""
        if not self.categories:
            return self.without_missing(
                np.array(rows, np.float32).reshape(len(rows), len(self.schema.features))
            )
        cells = np.array(rows, object).reshape(len(rows), len(self.schema.features))
        for name, field in self.categories.items():
            position = self.schema.features.index(name)
            cells[:, position] = field.encode(cells[:, position].tolist())
        return self.without_missing(cells.astype(np.float32))

    def without_missing(self, matrix: Matrix) -> Matrix:
        """Puts NaN for `missing`, in place."""
        if self.missing is not None:
            is_number = [name not in self.categories for name in self.schema.features]
            matrix[(matrix == np.float32(self.missing)) & is_number] = np.nan
        return matrix


@dataclass(frozen=True)
class GivenOut:
    """The codes of all versions so far, among them those that were rejected or rolled back."""

    newest: Encoding | None
    next_codes: Mapping[str, int]

    def instead_of(self, name: str, foreign: CategoryCodes) -> CategoryCodes:
        """Codes for another model's categories. Its own stay if the field has had none."""
        ours = self.reserved(name, CategoryCodes(), set(foreign.codes))
        is_same = ours.codes == foreign.codes and ours.next_code == foreign.next_code
        return foreign if is_same or not ours.next_code else ours.extended(set(foreign.codes))

    def reserved(self, name: str, parent: CategoryCodes, present: set[str]) -> CategoryCodes:
        """The parent's codes, and those that have been given since to categories now `present`."""
        newest = self.newest.categories.get(name) if self.newest else None
        newest = newest or CategoryCodes()
        since = {c: n for c, n in newest.codes.items() if n >= parent.next_code and c in present}
        codes = parent.codes | {c: n for c, n in since.items() if c not in parent.codes}
        next_code = max(parent.next_code, newest.next_code, self.next_codes.get(name, 0))
        return CategoryCodes(codes, next_code, parent.set_splits)
