"""The `automorph` command. Commands only parse and print."""

from automorph_sdk.cli.app import main

__all__ = ["main"]
