import json

import pytest
from hypothesis import given, strategies as st

from automorph_sdk import InvalidArgumentsError
from automorph_sdk.cli.marketplace.arguments import read_arguments
from automorph_sdk.cli.output import clean
from automorph_sdk.tools import TOOLS
from automorph_sdk.tools.validation import check_arguments

TOOL = TOOLS["create_request"]


def read(*words):
    return read_arguments(words, TOOL.arguments)


@given(description=st.text(), amount=st.integers(0, 10**30), flag=st.booleans())
def test_words_mean_what_the_same_json_means(description, amount, flag):
    wanted = {"description": description, "max_budget": {"amount": amount}, "fee_excluded": flag}
    assert read(f"description={description}", f"max_budget.amount={amount}", f"fee_excluded={flag}") == wanted
    assert read(json.dumps(wanted)) == wanted


def test_words_add_to_a_file_saved_on_windows(tmp_path):
    (tmp_path / "a.json").write_text('{\n"description": "é"\n}\n', "utf-8-sig", newline="\r\n")
    assert read(f"@{tmp_path}/a.json", "tags=a, b", "skill=007") == {
        "description": "é",
        "tags": ["a", "b"],
        "skill": "007",
    }


@pytest.mark.parametrize("amount", ["50.000", "50,000", "50k", "0.5", ""])
def test_an_ambiguous_amount_is_never_guessed(amount):
    with pytest.raises(InvalidArgumentsError, match=r"max_budget\.amount must be a whole number"):
        check_arguments(TOOL, read(f"max_budget.amount={amount}"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["auction"], "cannot read the argument 'auction'"),
        (["a..b=1"], "cannot read"),
        (["type=a", "type=b"], "given twice"),
        (["max_budget=5", "max_budget.amount=5"], "max_budget is not an object"),
        (["max_budget.amount=5", "max_budget=5"], "given twice"),
        (["{'a': 1}"], "not valid JSON"),
        (["description=caf\udce9"], "not UTF-8"),
        (["[1]"], "must be a JSON object"),
        (["@/no/such/file"], "No such file"),
    ],
)
def test_mistakes_are_named(words, message):
    with pytest.raises(InvalidArgumentsError, match=message):
        read(*words)


@given(st.text(st.characters(max_codepoint=0x2070)))
def test_cleaned_json_keeps_its_value_and_holds_no_escape_character(text):
    printed = clean(json.dumps(text, ensure_ascii=False))
    assert json.loads(printed) == text
    assert not set(printed) & set("\x1b\x9b\r\u202e")
