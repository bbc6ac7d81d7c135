"""Buying: a purchase's steps, and the driver that takes them."""
