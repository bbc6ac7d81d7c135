"""Moved to `delegation.grants`."""

from automorph_sdk.guard.delegation.grants import (
    AUDIENCE,
    DEFAULT_SECONDS,
    MAX_TOKEN_LENGTH,
    Grant,
    TokenError,
)

__all__ = ["AUDIENCE", "DEFAULT_SECONDS", "MAX_TOKEN_LENGTH", "Grant", "TokenError"]
