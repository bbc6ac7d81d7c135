"""Moved to `policy.patterns`."""

from automorph_sdk.guard.policy.patterns import compile_patterns

__all__ = ["compile_patterns"]
