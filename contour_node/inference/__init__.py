"""Running a model on a volume."""
