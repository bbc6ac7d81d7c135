import json

import pytest

from automorph_sdk import StoreError
from tests.fuzz.registry import TARGETS
from tests.fuzz.saved import backup_of_an_escrow, backups
from tests.fuzz.targets import ME, SAVED, identities


@pytest.mark.parametrize("name", TARGETS)
def test_each_target_accepts_its_seeds(name):
    """A seed that is refused would leave the fuzzer at the door."""
    target, seeds = TARGETS[name]
    for seed in seeds:
        target(seed)


def test_a_key_in_the_place_of_the_version_stays_out_of_the_error():
    with pytest.raises(StoreError, match="its version is"):
        identities(json.dumps(SAVED | {"version": ME.private_key}).encode())


def test_a_backup_with_a_request_id_that_is_no_text_is_refused():
    backup = backup_of_an_escrow() | {"escrows": {"r": {"terms": {"requestId": []}}}}
    with pytest.raises(StoreError, match="not as a backup writes them"):
        backups(json.dumps(backup).encode())
