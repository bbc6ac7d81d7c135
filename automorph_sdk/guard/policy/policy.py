"""A policy: what an agent may do, written in TOML or built in Python."""

import hashlib
import os
import re
import tomllib
from collections import Counter
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from automorph_sdk.guard.policy.model import Amount, Many, Model, Name, Outcome, Unit, bad_policy, refusal
from automorph_sdk.guard.policy.rules import AnyRule

MAX_FILE_BYTES = 1 << 20
# tomllib's time and memory grow with the square of a dotted key's length.
_ENDLESS_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){100}""")


class Budget(Model):
    """Limits on spending in one unit, in whole base units. A day is the last 24 hours."""

    unit: Unit
    per_call: Amount | None = None
    per_day: Amount | None = None
    total: Amount | None = None


class Policy(Model):
    """Where several lists or rules apply, the strictest wins: block, review, monitor, allow."""

    mission: str = ""
    version: Annotated[str, BeforeValidator(str)] = "1"
    notes: Many[str] = ()
    allow: Many[Name] = ()
    monitor: Many[Name] = ()
    review: Many[Name] = ()
    block: Many[Name] = ()
    unknown: Outcome = "review"
    approval_timeout: Annotated[float, Field(gt=0, le=30 * 86_400, strict=True)] = 300.0
    redact: Many[Name] = ()
    budget: Many[Budget] = ()
    rule: Many[AnyRule] = ()

    @model_validator(mode="after")
    def _one_budget_per_unit(self) -> Self:
        units = Counter(budget.unit for budget in self.budget)
        if repeated := {unit for unit, count in units.items() if count > 1}:
            raise ValueError(f"there are two budgets for {min(repeated)!r}; put its limits in one")
        return self

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a TOML file."""
        try:
            with Path(path).open(encoding="utf-8-sig") as file:  # a pipe or a device tells no size
                text = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise bad_policy(f"cannot read {path}: {error.strerror}") from error
        except UnicodeDecodeError as error:
            raise bad_policy(f"{path} is not UTF-8 text; save it as UTF-8") from error
        if len(text.encode()) > MAX_FILE_BYTES:
            raise bad_policy(f"{path} is over the limit of {MAX_FILE_BYTES:,} bytes")
        return cls.from_toml(text, source=str(path))

    @classmethod
    def from_toml(cls, text: str, *, source: str = "policy") -> Self:
        if _ENDLESS_KEY.search(text):
            raise bad_policy(f"{source} has a dotted name of more than 100 parts")
        try:
            fields = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            place = re.search(r"at line (\d+)", str(error))
            # The repr of the line shows invisible characters.
            line = text.split("\n")[int(place[1]) - 1] if place else ""
            raise bad_policy(f"{source} is not valid TOML: {error}{line and f': {line!r:.100}'}") from error
        return cls.from_dict(fields, source=source)

    @classmethod
    def from_dict(cls, fields: object, *, source: str = "policy") -> Self:
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise refusal(error, source, cls.model_fields) from error

    @property
    def digest(self) -> str:
        """The hash by which the journal names this policy."""
        return "sha256:" + hashlib.sha256(self.model_dump_json().encode()).hexdigest()
