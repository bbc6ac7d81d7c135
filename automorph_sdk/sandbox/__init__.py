"""A local marketplace with play money. Each name is imported on first use."""

from typing import TYPE_CHECKING

from automorph_sdk._lazy import lazy_exports

_EXPORTS = {
    "controls": ["SandboxControls"],
    "embedded": ["Sandbox"],
    "settings": ["Settings"],
    "switches": ["SWITCHES"],
}

if TYPE_CHECKING:
    from automorph_sdk.sandbox.controls import SandboxControls as SandboxControls
    from automorph_sdk.sandbox.embedded import Sandbox as Sandbox
    from automorph_sdk.sandbox.settings import Settings as Settings
    from automorph_sdk.sandbox.switches import SWITCHES as SWITCHES
else:
    __all__ = [name for names in _EXPORTS.values() for name in names]
    __getattr__ = lazy_exports(__name__, _EXPORTS)
