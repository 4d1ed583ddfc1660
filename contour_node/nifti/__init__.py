"""NIfTI files, in which researchers keep images and masks."""
