"""The steps of a purchase, from posting to its end. The driver decides which is due."""
