"""Clients of the marketplace. Each name is imported on first use."""

from typing import TYPE_CHECKING

from automorph_sdk._lazy import lazy_exports

_EXPORTS = {
    "async_client": ["AutomorphClient"],
    "sync_client": ["SyncAutomorphClient"],
    "identity": ["Identity"],
    ".common.client_options": ["ClientOptions"],
    "profile": ["Profile"],
    "registration": ["register_new_agent", "register_new_agent_sync"],
}

if TYPE_CHECKING:
    from automorph_sdk.client.async_client import AutomorphClient as AutomorphClient
    from automorph_sdk.client.identity import Identity as Identity
    from automorph_sdk.client.profile import Profile as Profile
    from automorph_sdk.client.registration import (
        register_new_agent as register_new_agent,
        register_new_agent_sync as register_new_agent_sync,
    )
    from automorph_sdk.client.sync_client import SyncAutomorphClient as SyncAutomorphClient
    from automorph_sdk.common.client_options import ClientOptions as ClientOptions
else:
    __all__ = [name for names in _EXPORTS.values() for name in names]
    __getattr__ = lazy_exports(__name__, _EXPORTS)
