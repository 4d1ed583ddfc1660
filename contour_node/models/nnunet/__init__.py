"""Converting a model that was trained with nnU-Net into our format."""
