"""Comparing contours with a reference."""
