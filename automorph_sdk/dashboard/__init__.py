"""A page and an API, on loopback, for watching and controlling what one store's agents do."""

from automorph_sdk.dashboard.server import serve_dashboard

__all__ = ["serve_dashboard"]
