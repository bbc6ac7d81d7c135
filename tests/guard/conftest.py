from tests.guard.helpers import background, clock, guards  # noqa: F401
from tests.support.stores import store_url  # noqa: F401
