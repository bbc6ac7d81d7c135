"""Tokens that a sub-agent holds in place of the key."""

from typing import TYPE_CHECKING

from automorph_sdk._lazy import lazy_exports

_EXPORTS = {"grants": ["Grant", "TokenError"], "tokens": ["KEY_FILE", "Tokens", "TokenState", "token_states"]}

if TYPE_CHECKING:
    from automorph_sdk.guard.delegation.grants import Grant as Grant, TokenError as TokenError
    from automorph_sdk.guard.delegation.tokens import (
        KEY_FILE as KEY_FILE,
        Tokens as Tokens,
        TokenState as TokenState,
        token_states as token_states,
    )
else:
    __all__ = [name for names in _EXPORTS.values() for name in names]
    __getattr__ = lazy_exports(__name__, _EXPORTS)
