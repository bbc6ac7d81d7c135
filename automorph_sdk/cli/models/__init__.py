"""Commands that serve language models."""
