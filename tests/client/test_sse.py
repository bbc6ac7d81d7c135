import pytest
from hypothesis import given, strategies as st

from automorph_sdk import InvalidArgumentsError
from automorph_sdk.client.transport.sse import SseParser

LINES = st.lists(
    st.text(st.characters(codec="utf-8", exclude_characters="\r\n"), min_size=1), min_size=1, max_size=3
)


@given(st.lists(LINES, max_size=4), st.sampled_from(["\n", "\r\n", "\r"]), st.integers(1, 20), st.booleans())
def test_events_survive_any_line_ending_and_chunking(events, ending, size, bom):
    lines = [line for event in events for line in (*(f"data: {text}" for text in event), ": comment", "")]
    stream = ("\ufeff" * bom + "".join(line + ending for line in lines)).encode()
    parser = SseParser()
    read = [
        data for start in range(0, len(stream), size) for data in parser.feed(stream[start : start + size])
    ]
    assert read == ["\n".join(event).encode() for event in events]


def test_only_finished_message_events_count():
    parser = SseParser()
    stream = (
        b"id: 1\nretry: 250\ndata:\n\nevent: other\ndata: a\n\nevent: message\ndata:b\n\nid: 2\ndata: cut"
    )
    assert parser.feed(stream) == [b"b"]
    assert (parser.last_id, parser.retry) == ("1", 0.25)


def test_an_endless_event_is_refused():
    parser = SseParser()
    with pytest.raises(InvalidArgumentsError, match="32 MiB"):
        for _ in range(33):
            parser.feed(b"data: " + b"x" * 2**20 + b"\n")
