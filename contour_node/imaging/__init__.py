"""Geometry, and the way from DICOM files to a checked volume."""
