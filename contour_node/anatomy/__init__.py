"""Structures that are found by image processing, without a model."""
