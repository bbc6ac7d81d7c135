"""The `automorph_sandbox` fixture. pytest loads this file in every run, so it imports nothing heavy."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from automorph_sdk.sandbox.embedded import Sandbox


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "automorph_sandbox(*switches, **options): set up the automorph_sandbox fixture"
    )


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("automorph")
    group.addoption(
        "--automorph-switch",
        action="append",
        default=[],
        metavar="NAME[=N]",
        help="set a switch on every automorph_sandbox fixture",
    )


@pytest.fixture
def automorph_sandbox(request: pytest.FixtureRequest) -> Iterator["Sandbox"]:
    """A fresh, empty Automorph marketplace with play money, at `.url`.

    `@pytest.mark.automorph_sandbox(*switches, **options)` sets switches, and any option of `Sandbox`.
    """
    from automorph_sdk.sandbox.embedded import Sandbox
    from automorph_sdk.sandbox.switches import read_switches

    switches, options = read_switches(request.config.getoption("automorph_switch")), {}
    for marker in reversed(list(request.node.iter_markers("automorph_sandbox"))):  # the nearest wins
        options.update(marker.kwargs)
        for given in (*marker.args, options.pop("switches", ())):
            switches |= read_switches(given)
    with Sandbox(switches=switches, **options) as sandbox:
        yield sandbox
