import pytest

from tests.exchange.support import SECRET
from tests.jobs.conftest import bidder, buyer, patient_buyers, proxy, world  # noqa: F401
from tests.support.loopback import stopped_hosts  # noqa: F401
from tests.support.stores import store_url  # noqa: F401


@pytest.fixture
def document(tmp_path):
    (path := tmp_path / "Übernahme plan.pdf").write_bytes(b"\xff\x00\r\n" + SECRET)
    return path
