"""Counting what is spent, and holding it to its limits."""
