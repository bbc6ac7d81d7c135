import pytest

from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_each_target_accepts_its_seeds(name):
    """A seed that is refused would leave the fuzzer at the door."""
    target, seeds = TARGETS[name]
    for seed in seeds:
        target(seed)
