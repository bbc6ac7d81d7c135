import pytest

from automorph_sdk.journal import Journal
from tests.support.stores import store_url  # noqa: F401


@pytest.fixture
def journal(store_url):  # noqa: F811
    opened = Journal(store_url)
    yield opened
    opened.store.close()
