"""Grids, volumes, masks and cases: the types that every other package speaks in."""
