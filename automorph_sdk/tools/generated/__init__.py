"""Typed methods and answer models, generated from the schema file."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from automorph_sdk.tools.generated import models as models
else:

    def __getattr__(name: str) -> object:
        # The models need pydantic, so they load with the first typed call.
        if name != "models":
            raise AttributeError(name)
        return import_module(f"{__name__}.models")
