"""DICOM structure sets and segmentations."""
