"""Commands that limit and watch an agent."""
