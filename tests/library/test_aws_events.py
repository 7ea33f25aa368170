"""Bedrock's binary stream, as clients other than botocore receive it."""

from itertools import pairwise

from botocore.eventstream import EventStreamBuffer
from hypothesis import given
from hypothesis import strategies as st

from tests.support.providers import aws_event, converse_events
from thinkmeter.call import Call
from thinkmeter.capture.apis.converse import ConverseReader
from thinkmeter.capture.framing import Answer

STREAM = b"".join(converse_events())


def read(stream, cuts=()):
    call = Call("chat", "aws.bedrock", stream=True)
    answer, places = Answer(ConverseReader(call)), [0, *sorted(cuts), len(stream)]
    for start, end in pairwise(places):
        answer.feed(stream[start:end])
    answer.close()
    return call.finish, call.has_output, call.input_tokens, call.output_tokens


def test_botocore_reads_the_events_that_the_tests_write():
    buffer = EventStreamBuffer()
    buffer.add_data(STREAM)
    assert [event.headers[":event-type"] for event in buffer][-2:] == ["messageStop", "metadata"]


@given(st.lists(st.integers(0, len(STREAM))))
def test_the_result_does_not_depend_on_how_the_bytes_are_split(cuts):
    assert read(STREAM, cuts) == ("completed", True, 1000, 1000)


def test_an_exception_in_the_stream_is_an_error():
    failure = aws_event({":message-type": "exception", ":exception-type": "throttlingException"}, {"message": "Slow"})
    assert read(b"".join(converse_events()[:2]) + failure) == ("error", True, None, None)


def test_a_stream_that_is_not_one_gives_nothing():
    assert read(bytes(100) + STREAM) == ("", False, None, None)
