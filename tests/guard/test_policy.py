import contextlib

import pytest
from hypothesis import given, settings, strategies as st

from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.guard import Budget, Condition, Guard, MaxSpend, Policy, When

TEXT = """\
mission = "Buy summaries"
version = 3
allow = ["get_*", "pay"]
review = ["release_escrow"]

[[budget]]
unit = "bitcoin"
per_day = 200_000

[[rule]]
kind = "max_spend"
amount = 500

[[rule]]
when = { argument = "to", equals = "eve" }
then = "block"
"""


def test_toml_and_python_build_the_same_policy():
    built = Policy(
        mission="Buy summaries",
        version="3",
        allow=["get_*", "pay"],
        review="release_escrow",
        budget=[Budget(unit="bitcoin", per_day=200_000)],
        rule=[MaxSpend(amount=500), Condition(when=[When(argument="to", equals="eve")], then="block")],
    )
    assert Policy.from_toml(TEXT) == built
    assert built.unknown == "review"


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + TEXT,
        TEXT.replace("\n", "\r\n"),
        TEXT.replace('"bitcoin"', '" Bitcoin "')
        .replace('"block"', '"BLOCK"')
        .replace("max_spend", "Max_Spend"),
        TEXT.replace("[[budget]]", "[budget]"),
        TEXT.replace("200_000", "200000"),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(tmp_path, saved):
    (tmp_path / "p.toml").write_bytes(saved.encode())
    assert Policy.load(tmp_path / "p.toml") == Policy.load(str(tmp_path / "p.toml")) == Policy.from_toml(TEXT)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('alow = ["x"]', "unknown key 'alow'; did you mean 'allow'"),
        ('[[budgets]]\nunit = "x"', "did you mean 'budget'"),
        ('[[budget]]\nunit = "x"\nper-day = 1', "budget #1: unknown key 'per-day'; did you mean 'per_day'"),
        ('[[budget]]\nunit = "x"\nblock = ["y"]', "move it above"),
        ('[[budget]]\nunit = "bitcoin"\ntotal = 0.5', "whole number of base units"),
        ('[[budget]]\nunit = "x"\ntotal = 200.000', "no decimal point"),
        ('[[budget]]\nunit = "x"\ntotal = -1', "not -1"),
        ('[[budget]]\nunit = "x"\ntotal = true', "not True"),
        ('[[budget]]\nunit = "x"\ntotal = "1,000"', "not '1,000'"),
        ("[[budget]]\ntotal = 1", "unit: Field required"),
        ('[[budget]]\nunit = "x"\n[[budget]]\nunit = "X"', "two budgets for 'x'"),
        ('unknown = "alow"', "not 'alow'"),
        ('block = "a, b"', "holds a comma"),
        ('block = "pay\u200b"', "invisible character"),
        ('[[rule]]\nkind = "max_spnd"', "did you mean 'max_spend'"),
        ('[[rule]]\nkind = "max_spend"\namont = 1', "did you mean 'amount'"),
        ('[[rule]]\nkind = "no_deletes"\nthen = "allow"', "only monitor, review or block"),
        ('[[rule]]\nthen = "block"', "needs `when`"),
        ('[[rule]]\nthen = "block"\nwhen = {argument = "a", abov = 1}', "did you mean 'above'"),
        ('[[rule]]\nthen = "block"\nwhen = {argument = "a"}', "give one of"),
        ('[[rule]]\nthen = "block"\nwhen = {argument = "a", above = nan}', "finite"),
        ('[[rule]]\nkind = "business_hours"\ntimezone = "Mars"', "unknown time zone 'Mars'"),
        ('[[rule]]\nkind = "business_hours"\ntimezone = "UTC"\nend = "5pm"', "24-hour clock"),
        ('[[rule]]\nkind = "business_hours"\ntimezone = "UTC"\ndays = ["mondy"]', "did you mean 'monday'"),
        ('[[rule]]\nkind = "recipients"', "give domains"),
        ("allow = [", "not valid TOML"),
        ("\nallow =\xa0[]", r"line 2, column 8): 'allow =\xa0[]'"),
        ("notes = " + "[" * 5000, "not valid TOML"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(text, cause):
    with pytest.raises(InvalidArgumentsError) as caught:
        Policy.from_toml(text)
    assert cause in str(caught.value)
    assert caught.value.code == "bad_policy"


def test_a_constructor_raises_our_error():
    with pytest.raises(InvalidArgumentsError, match="did you mean 'per_day'"):
        Budget(unit="bitcoin", perday=5)
    with pytest.raises(InvalidArgumentsError, match=r"Policy\.load"):
        Guard("policy.toml")


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "cannot read"), (TEXT.encode("utf-16"), "not UTF-8"), (b"#" * 2**21, "over the limit")],
    ids=["missing", "utf-16", "huge"],
)
def test_a_file_that_cannot_be_read_is_refused(tmp_path, content, cause):
    if content:
        (tmp_path / "p.toml").write_bytes(content)
    with pytest.raises(InvalidArgumentsError, match=cause):
        Policy.load(tmp_path / "p.toml")


KEYS = st.sampled_from(
    [*Policy.model_fields, *When.model_fields, "kind", "then", "when", "unit", "total", "amount"]
)
LEAVES = (
    st.integers()
    | st.floats()
    | st.booleans()
    | st.sampled_from(["block", "max_spend", "condition", "", "a*", "["])
)


@settings(max_examples=150)
@given(
    st.dictionaries(
        KEYS, st.recursive(LEAVES, lambda x: st.lists(x) | st.dictionaries(KEYS, x), max_leaves=6), max_size=2
    )
)
def test_any_document_is_refused_or_survives_a_round_trip(fields):
    with contextlib.suppress(InvalidArgumentsError):
        fields = Policy.from_dict(fields)
    if isinstance(fields, Policy):
        assert Policy.from_dict(fields.model_dump(mode="json")) == fields


@pytest.mark.parametrize(
    "text", ["a." * 400_000 + "a = 1", "a = {" + '"\\"" . ' * 100_000 + "a = 1}"], ids=len
)
def test_an_endless_dotted_key_is_refused_before_it_is_parsed(text):
    with pytest.raises(InvalidArgumentsError, match="more than 100 parts"):
        Policy.from_toml(text)


def test_a_file_that_tells_no_size_is_read_only_up_to_the_limit():
    with pytest.raises(InvalidArgumentsError, match="over the limit"):
        Policy.load("/dev/zero")


@pytest.mark.parametrize(
    "unit", ["bitcoin.", "ｂｉｔｃｏｉｎ", "Bitcion", "bitcoins", "etherium", "pi.", "BTC"]
)
def test_a_misspelt_chain_is_not_taken_for_a_unit_of_its_own(unit):
    with pytest.raises(InvalidArgumentsError, match="did you mean"):
        Policy.from_toml(f'budget = {{ unit = "{unit}", total = 5 }}')


@pytest.mark.parametrize("unit", ["litecoin", "bitcoin-cash", "api", "usd"])
def test_other_units_are_the_users_to_name(unit):
    assert Budget(unit=unit).unit == unit
