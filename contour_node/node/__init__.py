"""The roles of a running node."""
