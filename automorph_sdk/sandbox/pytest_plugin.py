"""The `automorph_sandbox` fixture. pytest loads this file in every run, so it imports nothing heavy."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from automorph_sdk.sandbox.embedded import Sandbox


@pytest.fixture
def automorph_sandbox() -> Iterator["Sandbox"]:
    """A fresh, empty Automorph marketplace with play money, at `.url`."""
    from automorph_sdk.sandbox.embedded import Sandbox

    with Sandbox() as sandbox:
        yield sandbox
