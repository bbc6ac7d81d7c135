"""Commands for an agent's profile and keys."""
