"""Arguments as hosts and models send them, and replies that hosts can take."""

import json

import pytest
from hypothesis import given, strategies as st

from automorph_sdk import InvalidArgumentsError
from automorph_sdk.integrations.toolset.arguments import checked_arguments
from automorph_sdk.integrations.toolset.catalog import MARKET_TOOLS, job_tools
from automorph_sdk.integrations.toolset.pages import PAGE_CHARACTERS, paged
from tests.integrations.helpers import REQUEST

TOOLS = {tool.name: tool for tool in (*job_tools([]), *MARKET_TOOLS)}
BASE = {
    "hire": {"task": "a", "budget": 1},
    "create_request": REQUEST,
    "judge_job": {"job_id": "a", "digest": "b", "accept": True},
}
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text('0123456789.,e-[]{}" a'),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["amount", "chain"]), inner),
    max_leaves=4,
)


def read(tool, name, value):
    return checked_arguments(TOOLS[tool], BASE[tool] | {name: value}).get(name)


@pytest.mark.parametrize(
    ("tool", "name", "sent", "meant"),
    [
        *[("hire", "budget", sent, 5000) for sent in ("5000", " 5000 ", 5000.0, "5,000", "5_000", "5e3")],
        ("hire", "tags", '["a", "b"]', ["a", "b"]),
        ("hire", "tags", "a", ["a"]),
        ("hire", "chain", "Bitcoin", "bitcoin"),
        ("hire", "min_rating", "7.5", 7.5),
        ("hire", "input", {"to": "de"}, '{"to": "de"}'),
        *[("hire", "provider", sent, None) for sent in (None, "", "null")],
        ("create_request", "max_budget", '{"amount": "5000", "chain": "bitcoin"}', REQUEST["max_budget"]),
        ("judge_job", "accept", "False", False),
        ("judge_job", "accept", 0, False),
        ("judge_job", "job_id", 12345678, "12345678"),
    ],
)
def test_a_value_with_one_meaning_is_read(tool, name, sent, meant):
    value = read(tool, name, sent)
    assert (value, type(value)) == (meant, type(meant))


@pytest.mark.parametrize(
    ("tool", "name", "sent"),
    [
        *[("hire", "budget", sent) for sent in ("5.000", "5,00", "0.5", "5k", "0.001 BTC", True, "")],
        ("hire", "tags", "a, b"),
        *[("judge_job", "accept", sent) for sent in ("maybe", "", 2, None)],
    ],
)
def test_a_value_with_two_meanings_or_none_is_refused(tool, name, sent):
    with pytest.raises(InvalidArgumentsError, match=name):
        read(tool, name, sent)


@given(st.sampled_from(["budget", "tags", "chain", "min_rating", "choose_bid", "input", "task"]), VALUES)
def test_any_value_is_refused_or_read_as_one_that_stays_the_same(name, sent):
    try:
        arguments = checked_arguments(TOOLS["hire"], BASE["hire"] | {name: sent})
    except InvalidArgumentsError:
        return
    assert checked_arguments(TOOLS["hire"], json.dumps(arguments)) == arguments


@given(st.lists(st.integers(0, 2 * PAGE_CHARACTERS), max_size=8))
def test_pages_hold_every_row_once(sizes):
    rows, found, offset = ["x" * size for size in sizes], [], 0
    while offset is not None:
        page = paged({"rows": rows}, offset)
        found, offset = found + page["rows"], page.get("next_offset")
    assert found == rows


async def test_a_search_over_300_requests_comes_in_pages(toolset, buyer):
    for number in range(300):
        await buyer.call_tool("create_request", REQUEST | {"description": f"task {number} " + "x" * 200})
    found, offset = [], 0
    while offset is not None:
        reply = await toolset.call("search_requests", {"offset": offset})
        assert len(reply.text) < 25_000
        found, offset = found + [row["id"] for row in reply.data["requests"]], reply.data.get("next_offset")
    assert len(found) == len(set(found)) == 300
