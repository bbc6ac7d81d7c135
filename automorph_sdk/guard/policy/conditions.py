"""Conditions on a call's arguments."""

from collections.abc import Callable, Mapping
from typing import Any, Self

from pydantic import StrictBool, StrictFloat, StrictInt, model_validator

from automorph_sdk.guard.policy.model import Many, Model, Name
from automorph_sdk.guard.policy.patterns import compile_patterns
from automorph_sdk.guard.policy.values import as_number, comparable, values_at

Scalar = StrictBool | StrictInt | StrictFloat | str
Test = Callable[[Mapping[str, Any]], bool]


class When(Model):
    """Tests on one argument, all of which must hold. `argument` is a dotted path."""

    argument: Name
    equals: Many[Scalar] | None = None
    not_equals: Many[Scalar] | None = None
    above: StrictInt | StrictFloat | None = None
    below: StrictInt | StrictFloat | None = None
    matches: Many[str] | None = None
    present: StrictBool | None = None

    @model_validator(mode="after")
    def _needs_a_test(self) -> Self:
        tests = self.model_dump(exclude_none=True).keys() - {"argument"}
        if not tests:
            raise ValueError("give one of equals, not_equals, above, below, matches or present")
        if self.present is False and len(tests) > 1:
            raise ValueError("present = false leaves no value for the other tests")
        return self

    @property
    def path(self) -> tuple[str, ...]:
        return tuple(self.argument.split("."))

    def compile(self, *, every: bool) -> Test:
        """A list passes if one item does, or with `every` only if all do."""
        path, above, below = self.path, self.above, self.below
        if self.present is False:
            return lambda arguments: not values_at(arguments, path)
        equals = None if self.equals is None else {comparable(value) for value in self.equals}
        not_equals = {comparable(value) for value in self.not_equals or ()}
        pattern = None if self.matches is None else compile_patterns(self.matches)
        combine = all if every else any

        def passes(value: Any) -> bool:
            text = comparable(value)
            return (
                (above is None or as_number(value, path) > above)
                and (below is None or as_number(value, path) < below)
                and (equals is None or text in equals)
                and text not in not_equals
                and (pattern is None or pattern.match(text) is not None)
            )

        def test(arguments: Mapping[str, Any]) -> bool:
            values = values_at(arguments, path)
            return bool(values) and combine(map(passes, values))

        return test

    def __str__(self) -> str:
        if self.present is not None and len(self.model_dump(exclude_none=True)) == 2:
            return f"{self.argument} is {'given' if self.present else 'missing'}"
        lists = {"is": self.equals, "is not": self.not_equals, "matches": self.matches}
        bounds = {"is above": self.above, "is below": self.below}
        tests = [
            f"{verb} {' or '.join(map(repr, items))}" for verb, items in lists.items() if items is not None
        ]
        tests += [f"{verb} {bound:,}" for verb, bound in bounds.items() if bound is not None]
        return f"{self.argument} {' and '.join(tests)}"
