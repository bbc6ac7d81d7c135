"""Searches a call's long texts for credentials on another thread, while the call's other checks go on."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

from automorph_sdk.common.threads import Threads
from automorph_sdk.guard.policy.credentials import credential_in
from automorph_sdk.guard.policy.values import named_leaves
from automorph_sdk.journal.redaction import digest_of

_LONGEST_TEXT = 16_384
_threads = Threads("automorph-screening", most=4)


class LongArguments:
    """Arguments that hold a long text, such as a file's content. They must not change while it works."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self._arguments = arguments
        self._search = _threads.start(partial(credential_in, arguments, ()))

    @cached_property
    def abridged(self) -> Mapping[str, Any]:
        """What the journal keeps of them, which has a digest in place of each long text."""
        return {name: _abridged(value) for name, value in self._arguments.items()}

    def credential(self) -> str | None:
        """Return what `credential_in` says of them, hashing them while that is under way."""
        _ = self.abridged
        return self._search()

    @classmethod
    def if_long(cls, arguments: Mapping[str, Any]) -> "LongArguments | None":
        return cls(arguments) if any(_is_long(value) for _, value in named_leaves(arguments)) else None


def _is_long(value: object) -> bool:
    return isinstance(value, str) and len(value) > _LONGEST_TEXT


def _abridged(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _abridged(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_abridged(item) for item in value]
    return digest_of(value) if _is_long(value) else value
