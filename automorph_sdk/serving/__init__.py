"""What the sandbox, the gateway and the dashboard share as servers."""
