import pytest

from automorph_sdk import EscrowError
from automorph_sdk.ptlc import check_locktime

JUNE_2025, HEIGHT_THEN, DAY = 1_749_200_000, 900_000, 86_400


@pytest.mark.parametrize(
    ("locktime", "network", "options", "code"),
    [
        (HEIGHT_THEN + 144, "mainnet", {}, None),
        (HEIGHT_THEN + 144 * 89, "mainnet", {}, None),
        (HEIGHT_THEN + 144 * 110, "mainnet", {}, "locktime_too_far"),
        (HEIGHT_THEN + 144 * 110, "mainnet", {"max_days": 120}, None),
        (HEIGHT_THEN - 144 * 14, "mainnet", {}, "locktime_passed"),
        (HEIGHT_THEN, "mainnet", {"height": HEIGHT_THEN}, "locktime_passed"),
        (4_800_000, "testnet", {}, None),
        (100_000, "testnet4", {}, None),
        (499_999_999, "testnet", {}, "locktime_too_far"),
        (144, "regtest", {}, None),
        (0, "regtest", {}, "locktime_passed"),
        (2_000_000, "regtest", {}, "locktime_too_far"),
        (100 + 144 * 90, "regtest", {"height": 100}, None),
        (101 + 144 * 90, "regtest", {"height": 100}, "locktime_too_far"),
        (JUNE_2025 + 90 * DAY, "regtest", {}, None),
        (JUNE_2025 + 91 * DAY, "regtest", {}, "locktime_too_far"),
        (JUNE_2025, "mainnet", {}, "locktime_passed"),
        ("144", "regtest", {}, "invalid_field"),
        (144, "regtest", {"height": -1}, "invalid_field"),
        (144, "regtest", {"max_days": float("nan")}, "invalid_field"),
    ],
)
def test_a_locktime_must_lie_ahead_but_not_far(locktime, network, options, code):
    try:
        check_locktime(locktime, network, now=JUNE_2025, **options)
    except EscrowError as error:
        assert error.code == code
    else:
        assert code is None
