"""What a policy says, and how it decides a call."""
