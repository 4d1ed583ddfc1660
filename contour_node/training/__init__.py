"""Making a model from contoured scans."""
