"""The marketplace as tools for a language model, free of any framework."""

from automorph_sdk.integrations.toolset.catalog import INSTRUCTIONS, ModelTool
from automorph_sdk.integrations.toolset.replies import Reply
from automorph_sdk.integrations.toolset.toolset import Toolset

__all__ = ["INSTRUCTIONS", "ModelTool", "Reply", "Toolset"]
