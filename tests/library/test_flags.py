"""Flags are a set in a captured call and text in a stored row, and mean the same in both."""

import msgspec
import pytest

from thinkmeter.call import Call
from thinkmeter.flags import Flag, read_flags, write_flags
from thinkmeter.pricing import PriceBook

CALL = Call("chat", "openai", "gpt-5.5", input_tokens=1000, output_tokens=1000)
STARTED_S = 1_790_000_000


def cost_source(flags):
    return PriceBook().cost(msgspec.structs.replace(CALL, flags=flags), STARTED_S).cost_source


@pytest.mark.parametrize(
    ("flags", "source"),
    [
        (set(), "list"),
        ({Flag.TEXT, Flag.PARTIAL_USAGE}, "partial"),
        ({Flag.TEXT, Flag.SEVERAL_MODELS}, "estimate"),
        ({Flag.PARTIAL_USAGE, Flag.SEVERAL_MODELS}, "partial"),
    ],
)
def test_a_captured_call_and_its_stored_row_are_priced_alike(flags, source):
    assert read_flags(write_flags(flags)) == flags
    assert (cost_source(flags), cost_source(write_flags(flags))) == (source, source)


def test_a_longer_name_is_not_taken_for_a_flag():
    assert cost_source("no_partial_usage,several_models_offered") == "list"
