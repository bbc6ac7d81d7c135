import pytest

from tests.support.bitcoin import node  # noqa: F401


@pytest.fixture(params=["electrum", "esplora"])
def node_url(request, node):  # noqa: F811
    return getattr(node, f"{request.param}_url")
