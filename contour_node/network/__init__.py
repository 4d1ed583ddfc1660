"""Exchanging DICOM objects with other machines."""
