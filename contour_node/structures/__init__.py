"""Masks, their algebra, their outlines and their checks."""
