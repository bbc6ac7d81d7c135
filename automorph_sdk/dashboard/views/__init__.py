"""What the dashboard shows, as JSON values. Every reader blocks, and none walks the journal."""
