"""How one call is judged, approved, reserved for and journalled."""
