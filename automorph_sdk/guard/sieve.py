"""An index of conditions, so that a decision's cost follows the arguments and not the number of rules."""

import math
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from automorph_sdk.guard.patterns import compile_patterns
from automorph_sdk.guard.values import as_number, comparable, values_at

if TYPE_CHECKING:
    from automorph_sdk.guard.conditions import When


class Sieve:
    """Finds, for one argument, the few rules whose first test could hold, without trying each rule."""

    def __init__(self, path: tuple[str, ...], tests: Iterable[tuple[int, "When"]]) -> None:
        self._path, self._below_top = path, path[1:]
        self._by_value: dict[str, list[int]] = {}
        self._floors: list[tuple[float, int]] = []
        self._ceilings: list[tuple[float, int]] = []
        self._matching: list[int] = []
        self._others: list[int] = []
        patterns: list[str] = []
        for index, when in tests:
            if when.above is not None:
                self._floors.append((when.above, index))
            elif when.below is not None:
                self._ceilings.append((when.below, index))
            elif when.equals is not None:
                for value in when.equals:
                    self._by_value.setdefault(comparable(value), []).append(index)
            elif when.matches is not None:
                self._matching.append(index)
                patterns += when.matches
            else:
                self._others.append(index)
        self._lowest_floor = min(self._floors, default=(math.inf,))[0]
        self._highest_ceiling = max(self._ceilings, default=(-math.inf,))[0]
        self._pattern: re.Pattern[str] | None = compile_patterns(patterns) if patterns else None

    def collect(self, argument: object, suspects: list[int]) -> None:
        is_plain = type(argument) is str and not self._below_top
        values = [argument] if is_plain else values_at(argument, self._below_top)
        for value in values:
            suspects += self._others
            if self._floors or self._ceilings:
                number = as_number(value, self._path)
                if number > self._lowest_floor:
                    suspects += [index for floor, index in self._floors if number > floor]
                if number < self._highest_ceiling:
                    suspects += [index for ceiling, index in self._ceilings if number < ceiling]
            if self._by_value or self._pattern:
                text = comparable(value)
                suspects += self._by_value.get(text, ())
                if self._pattern and self._pattern.match(text):
                    suspects += self._matching
