"""The sandbox's sample sellers."""
