import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamtrain.records.masking import masked, unmasked

NUMBERS = st.text("0123456789", min_size=13, max_size=19)
AROUND = st.text(st.characters(exclude_categories=["Nd"], exclude_characters=".•"), max_size=8)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("4111111111111111", "411111••••••1111"),
        ("4111 1111 1111 1234", "411111••••••1234"),
        ("3782-822463-10005", "378282•••••0005"),
        ('card == "5500000000000004"', 'card == "550000••••••0004"'),
        ("card_4111111111111111|12/27", "card_411111••••••1111|12/27"),
        ("4111111111111111 1227", "411111••••••1111 1227"),
    ],
)
def test_card_number_keeps_only_its_ends(text, shown):
    assert masked(text) == shown


@pytest.mark.parametrize(
    "text",
    ["2025-03-01 2025-03-02", "0.3333333333333333", "198.51.100.7", "123456789012", "1,234,567.89"],
)
def test_other_numbers_stay(text):
    assert masked(text) == text


@given(AROUND, NUMBERS, AROUND)
def test_no_text_hides_a_number_from_the_mask(before, number, after):
    shown = masked(before + number + after)
    assert number not in shown
    assert masked(shown) == shown
    assert unmasked(f"!({shown})", before + number + after) == f"!({before}{number}{after})"


def test_mask_that_could_be_either_of_two_numbers_is_not_guessed():
    rule = 'card in ["4111110000001111", "4111119999991111"]'
    assert unmasked(masked(rule), rule) == rule
    assert unmasked('card == "411111••••••1111"', rule) == 'card == "411111••••••1111"'
