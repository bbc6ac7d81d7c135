"""Commands that reach the marketplace's tools and events."""
