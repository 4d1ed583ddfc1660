"""The roles of a running node, their supervisor, and its alerts."""
