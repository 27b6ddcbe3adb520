import math

from hypothesis import given
from hypothesis import strategies as st

from streamtrain.records.encoding import CategoryCodes


@given(st.lists(st.tuples(st.sets(st.sampled_from("abcdefg")), st.booleans())))
def test_code_is_never_renumbered_or_reused(fits):
    field, owners = CategoryCodes(), {}
    for present, cold in fits:
        before = field.codes
        field = field.extended(present).narrowed(present) if cold else field.extended(present)
        assert all(before.get(name, code) == code for name, code in field.codes.items())
        assert all(owners.setdefault(code, name) == name for name, code in field.codes.items())


def test_new_categories_are_coded_in_sorted_order_and_unseen_ones_are_missing():
    field = CategoryCodes().extended({"m"}).extended({"z", "a", "m"})
    assert field.codes == {"m": 0, "a": 1, "z": 2}
    assert all(map(math.isnan, field.encode(["never seen", None])))
