"""A schedule's keys as people write them, and ramps."""

import re
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from making import quiet_loader, take
from tokenlane import ConfigError, Source


def ramp(to, steps):
    return {"ramp_to": to, "steps": steps}


@pytest.mark.parametrize(
    "key", [10**11, 1e11, "1e11", "1E+11", "100B", "100 b", "0.1T", "100_000M", "100_000_000_000"]
)
def test_a_count_of_tokens_has_many_spellings(key):
    assert Source("data", {"0": 1, key: 2}).weight.keys == (0, 10**11)


@pytest.mark.parametrize(
    "key", ["1.5", "100GB", "1,000", "-1", "1e99", "1e999999999", "B", "", "1__0", True, None, 0.5]
)
def test_what_is_no_count_is_refused(key):
    with pytest.raises(ConfigError, match=r"a key of weight is .*whole number of tokens"):
        Source("data", {0: 1, key: 2})


@given(
    start=st.integers(0, 10**12),
    span=st.integers(50, 10**12),
    steps=st.integers(1, 50),
    hundredths=st.tuples(st.integers(0, 100), st.integers(0, 100)),
)
def test_a_ramp_climbs_a_straight_line_in_equal_steps(start, span, steps, hundredths):
    first, last = hundredths
    written = {start + span: ramp(last / 100, steps), 0: first / 100, start: first / 100}
    weight = Source("data", written).weight
    for step in range(1, steps + 1):
        key = start + span * step // steps
        line = [Fraction(first * (steps - it) + last * it, 100 * steps) for it in (step - 1, step)]
        assert [weight.at(key - 1), weight.at(key)] == line


def test_ramps_give_the_stream_of_their_steps_written_out(small):
    def open_loader(weight, sizes):
        sources = {"a": Source(small.folder, weight), "b": Source(small.folder, 0.3)}
        return quiet_loader(sources, seq_len=8, global_batch_size=sizes, lanes=4)

    ramped = open_loader({0: 0.1, 300: ramp(0.4, 3), 500: ramp(0, 2)}, {0: 2, "0.3K": ramp(8, 3)})
    weight = {0: 0.1, 100: 0.2, 200: 0.3, 300: 0.4, 400: 0.2, 500: 0}
    plain = open_loader(weight, {0: 2, 100: 4, 200: 6, 300: 8})
    for _ in range(3):
        assert take(ramped, 7) == take(plain, 7)
        assert ramped.checkpoint() == plain.checkpoint()


@pytest.mark.parametrize(
    ("weight", "message"),
    [
        ({0: 1, 1e11: 2, "100B": 3}, "token 100,000,000,000 twice"),
        ({0: ramp(1, 2)}, "no key before it"),
        ({0: 1, 5: ramp(2, 6)}, "steps of weight[5] is 6; give an integer from 1 to 5"),
        ({0: 1, "1B": ramp(2, 10**8)}, "from 1 to 1,000"),
        ({0: 1, 5: ramp(-2, 2)}, "weight[5] is -2"),
        ({0: 1, 5: ramp("2", 2)}, "weight[5] is '2'"),
        ({0: 1, 5: {"ramp_to": 2}}, '"steps": 10'),
    ],
)
def test_a_wrong_schedule_is_named(weight, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        Source("data", weight)


def test_each_step_of_a_ramp_of_batch_sizes_must_be_one(small):
    with pytest.raises(ConfigError, match=r"step 1 of the ramp to batch_size\[90\]"):
        quiet_loader(small.folder, seq_len=8, batch_size={0: 2, 90: ramp(4, 3)})
