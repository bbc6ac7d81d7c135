"""The built-in Bitcoin wallet. The store holds its transactions; BDK holds its keys."""
