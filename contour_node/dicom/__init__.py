"""DICOM images, structure sets, segmentations and doses, to and from the core types."""
