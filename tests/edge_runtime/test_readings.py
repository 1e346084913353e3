from hypothesis import given
from hypothesis import strategies as st

from edge_runtime.readings import group_by_channel, slice_readings

TIMES = st.integers(-5, 5)


@given(
    st.lists(st.tuples(st.sampled_from("abc"), TIMES, st.integers(0, 99))),
    st.none() | TIMES,
    st.none() | TIMES,
)
def test_readings_are_sorted_by_channel_and_time_and_the_first_of_two_counts(readings, first, last):
    expected = {}
    for channel, time, value in readings:
        if (first is None or first <= time) and (last is None or time <= last):
            expected.setdefault(channel, {}).setdefault(time, value)
    actual = slice_readings(group_by_channel(iter(readings)), first, last)
    assert {name: list(zip(s.times, s.values, strict=True)) for name, s in actual.items()} == {
        name: sorted(values.items()) for name, values in expected.items()
    }
