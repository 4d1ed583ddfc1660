"""Model manifests and installed models. Imports no torch."""
