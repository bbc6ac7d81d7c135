import json

import jsonschema
import pytest
from hypothesis import given, strategies as st

import automorph_sdk
from automorph_sdk import (
    SIGNED_INPUT_TOOLS,
    SIGNED_OUTPUT_TOOLS,
    TOOL_SCHEMAS,
    InvalidArgumentsError,
    InvalidBlobError,
    get_blob_field_names,
    get_tool_schema,
    is_signed_input,
    is_signed_output,
)
from automorph_sdk.tools import TOOLS
from automorph_sdk.tools.generated.models import CreateBidAnswer
from automorph_sdk.tools.result import ToolResult
from automorph_sdk.tools.validation import check_arguments

REQUEST = {"description": "Work", "type": "auction", "max_budget": {"amount": 5, "chain": "bitcoin"}}


def test_every_public_name_loads():
    assert [name for name in automorph_sdk.__all__ if not hasattr(automorph_sdk, name)] == []


def test_the_tools_and_their_signing():
    assert (len(TOOL_SCHEMAS), len(SIGNED_INPUT_TOOLS), len(SIGNED_OUTPUT_TOOLS)) == (56, 24, 32)
    assert (is_signed_input("get_agent"), is_signed_output("get_agent")) == (False, True)
    assert get_tool_schema("send_thanks") is None
    fields = get_blob_field_names(get_tool_schema("create_bid"), "input")
    assert fields == {"required": ["request_id", "amount"], "optional": ["message", "chain"]}
    with pytest.raises(InvalidArgumentsError, match="get_tool_schema"):
        get_blob_field_names(get_tool_schema("send_thanks"), "input")


def test_each_blob_has_the_union_of_the_published_copies(shared):
    facts = json.loads((shared / "contract/tool-facts.json").read_bytes())
    assert facts.keys() == TOOL_SCHEMAS.keys()
    for name, fact in facts.items():
        assert (is_signed_input(name), is_signed_output(name)) == (fact["signedInput"], fact["signedOutput"])
        for side in ("input", "output"):
            nested = fact[f"{side}Schema"]["properties"].get("signed_blob", {}).get("x-payload-schema")
            ours = get_blob_field_names(TOOL_SCHEMAS[name], side)
            for copy in filter(None, [nested, fact.get(f"{side}BlobSchema")]):
                assert copy["properties"].keys() <= {
                    *ours["required"],
                    *ours["optional"],
                    "agent_id",
                    "ts",
                    "hmac",
                }
                assert set(ours["required"]) <= set(copy["required"])


@pytest.mark.parametrize("tool", TOOLS.values(), ids=TOOLS)
def test_rules_name_real_fields(tool):
    jsonschema.Draft202012Validator.check_schema(tool.arguments)
    assert tool.echoes.keys() | {tool.creates} <= {None, *tool.answer["properties"]}
    assert {path.partition(".")[0] for path in tool.echoes.values()} <= tool.arguments["properties"].keys()
    assert tool.writes or not tool.moves_money


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"max_budget": 50000, "type": "one-off"},
            r'auction, direct.*such as \{"amount": 50000, "chain": "bitcoin"',
        ),
        ({"maxBudget": 1}, r"maxBudget is not an argument \(did you mean max_budget\?\)"),
        ({"max_budget": {"amount": True, "chain": "bitcoin"}}, "max_budget.amount must be a whole number"),
        ({"max_budget": {"amount": -1, "chain": "bitcoin"}}, "max_budget.amount must be at least 0"),
        ({"max_budget": {"amount": 1}}, "max_budget.chain is required, one of bitcoin"),
        ({"description": "x" * 1001}, "description has 1001 characters; the limit is 1000"),
        ({"tags": "python"}, "tags must be a list"),
        ({"attachments": [{"path": "a"}, {}]}, r"attachments\[1\].path is required"),
    ],
)
def test_wrong_arguments_are_named(change, message):
    with pytest.raises(InvalidArgumentsError, match=message):
        check_arguments(TOOLS["create_request"], REQUEST | change)


SCALARS = st.sampled_from([None, True, 0, -1, 2.0, 2.5, "", "direct", "pi"])
VALUES = (
    SCALARS | st.lists(SCALARS, max_size=2) | st.dictionaries(st.sampled_from(["amount", "chain"]), SCALARS)
)


@given(
    st.dictionaries(
        st.sampled_from(list(TOOLS["create_request"].arguments["properties"])), VALUES, max_size=2
    )
)
def test_validation_agrees_with_jsonschema(change):
    tool, arguments = TOOLS["create_request"], REQUEST | change
    try:
        check_arguments(tool, arguments)
    except InvalidArgumentsError:
        assert not jsonschema.Draft202012Validator(tool.arguments).is_valid(arguments)
    else:
        jsonschema.validate(arguments, tool.arguments)


def test_answers_keep_unknown_fields_and_tolerate_nulls():
    data = {"id": "b", "requestId": "r", "amount": 10**18, "chain": None, "brandNew": [1]}
    bid = CreateBidAnswer.from_result(ToolResult(data))
    assert (bid.amount, bid.chain, bid.brandNew, bid.unauthenticated) == (10**18, None, [1], list(data))
    with pytest.raises(InvalidBlobError, match="amount") as refusal:
        CreateBidAnswer.from_result(ToolResult(data | {"amount": "lots"}))
    assert refusal.value.unverified["id"] == "b"
