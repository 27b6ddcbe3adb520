"""Finds the amount, and the currency that it is in."""

import numpy as np

from connectors.errors import UsageError
from streamtrain.config.currencies import subunits_of
from streamtrain.scaffold.hints import Hints
from streamtrain.scaffold.leaks import is_named_an_outcome, is_named_for_after_the_answer
from streamtrain.scaffold.sample import Column

# The surer first.
_AMOUNT_WORDS = ({"amount", "amt", "gross"}, {"total"}, {"price", "value"})
_PART_WORDS = {
    *("discount", "tax", "taxes", "vat", "shipping", "handling", "insurance", "tip", "duties"),
    *("surcharge", "cashback", "lineitem", "item", "balance"),
}
_MINOR_WORDS = {"cents", "cent", "minor", "pence"}
# In these a usual payment is tens of units, so one of thousands is in cents.
_STRONG = {"USD", "EUR", "GBP", "CHF", "CAD", "AUD", "NZD", "SGD"}
_LEAST_IN_CENTS = 500
_CURRENCY_WORDS = {"currency", "ccy", "cur", "curr"}
_MUCH_USED = {
    *("USD", "EUR", "GBP", "JPY", "CNY", "CHF", "CAD", "AUD", "INR", "BRL", "MXN", "KRW"),
    *("SEK", "NOK", "DKK", "PLN", "SGD", "HKD", "NZD", "ZAR", "TRY", "NGN", "IDR", "AED"),
}
# Each has no cents, and is worth under a hundredth of a dollar.
_WITHOUT_CENTS = {
    *("JPY", "KRW", "VND", "CLP", "ISK", "PYG", "UGX", "RWF", "BIF", "XOF", "XAF", "GNF", "KMF"),
}
_LEAST_PAYMENTS = 20


def find_amount(columns: list[Column]) -> Column | None:
    """Beside several currencies, one that is converted already is the better."""
    numeric = [
        column
        for column in columns
        if column.numbers is not None
        and not (is_named_an_outcome(column) or is_named_for_after_the_answer(column))
        and _PART_WORDS.isdisjoint(column.words)
    ]
    is_mixed = any(map(_is_currency, columns))
    for words in _AMOUNT_WORDS:
        if named := [column for column in numeric if words & {*column.words}]:
            return min(named, key=lambda c: (not (is_mixed and _is_converted(c)), len(c.words)))
    return None


def find_currency(
    columns: list[Column], amount: Column | None, hints: Hints, notes: list[str]
) -> Column | None:
    """Only if the amounts are in several. Nothing but the user can give their rates."""
    if amount is None or _is_converted(amount) or not (found := [*filter(_is_currency, columns)]):
        return None
    column = max(found, key=lambda each: len({*each.words} & {*amount.words}))
    codes = list(dict.fromkeys(code.strip().upper() for code, _ in column.counts.most_common()))
    if not hints.rates and _is_converted_by_its_values(amount, column):
        notes.append(
            f"{amount.name} is taken to be converted already, since its values do not follow "
            f"{column.name}: if it is not, give --rates"
        )
        return None
    if lacking := [code for code in codes if code not in hints.rates_by_currency]:
        example = ",".join([f"{codes[0]}=1", *(f"{code}=RATE" for code in codes[1:])])
        raise UsageError(
            f"{amount.name} is in {len(codes)} currencies, by {column.name}, and {lacking[0]} has "
            f"no rate: say what one of each is worth in one of them, with --rates {example}"
        )
    return column


def only_currency(columns: list[Column]) -> tuple[Column, str] | None:
    """A column that gives every payment the same currency, and its code."""
    for column in columns:
        codes = {code.strip().upper() for code in column.counts} if column.distinct < 5 else set()
        if len(codes) == 1 and _is_named_a_currency(column) and None not in (column.texts or ()):
            return column, codes.pop()
    return None


def is_in_minor_units(
    amount: Column, currency: Column, rates: dict[str, float], hints: Hints
) -> bool:
    """Whether the amounts count cents. Where that would change their order, it asks."""
    if hints.minor_units is not None:
        return hints.minor_units
    assert amount.numbers is not None
    codes = np.array([(code or "").strip().upper() for code in currency.texts or ()])
    present = [code for code in rates if (codes == code).any()]
    try:
        subunits = {code: subunits_of(code) for code in present}
    except ValueError:
        return False
    if not amount.is_whole or max(subunits.values(), default=1) == 1:
        return False
    if _MINOR_WORDS & {*amount.words}:
        return True
    usual = {code: float(np.nanmedian(abs(amount.numbers[codes == code]))) for code in present}
    common = [c for c in present if (codes == c).sum() >= _LEAST_PAYMENTS and usual[c] > 0]
    if len({subunits[code] for code in common}) > 1:
        # Under the right reading, a usual payment is worth about the same in each currency.
        worth = np.log10([usual[code] * rates[code] for code in common])
        as_minor = np.ptp(worth - np.log10([subunits[code] for code in common]))
        if abs(np.ptp(worth) - as_minor) > 0.5:
            return bool(as_minor < np.ptp(worth))
    elif strong := [code for code in common if code in _STRONG]:
        return min(usual[code] for code in strong) >= _LEAST_IN_CENTS
    if len(set(subunits.values())) == 1:
        return False
    raise UsageError(
        f"{amount.name} has only whole numbers, in currencies with and without cents: "
        "pass --minor-units if 1250 is 12.50 dollars, or else --major-units"
    )


def _is_converted(amount: Column) -> bool:
    return any(word.upper() in _MUCH_USED for word in amount.words)


def _is_converted_by_its_values(amount: Column, currency: Column) -> bool:
    """Whether its payments in yen and the like have cents, and are no larger than the rest."""
    assert amount.numbers is not None
    is_small = np.array(
        [(code or "").strip().upper() in _WITHOUT_CENTS for code in currency.texts or ()]
    )
    is_known = ~np.isnan(amount.numbers)
    small, rest = amount.numbers[is_small & is_known], amount.numbers[~is_small & is_known]
    if min(len(small), len(rest)) < _LEAST_PAYMENTS:
        return False
    return bool((small % 1 > 0).mean() > 0.5 and np.median(small) < 3 * np.median(rest))


def _is_currency(column: Column) -> bool:
    codes = {code.strip().upper() for code in column.counts} if column.distinct < 500 else set()
    is_named = _is_named_a_currency(column)
    return len(codes) > 1 and (is_named or len(codes & _MUCH_USED) > len(codes) / 2)


def _is_named_a_currency(column: Column) -> bool:
    words = [word for word in column.words if word not in ("code", "iso")]
    return bool(words) and words[-1] in _CURRENCY_WORDS
