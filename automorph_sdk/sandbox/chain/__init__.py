"""Where the money is: the play chain, or a real test chain."""
