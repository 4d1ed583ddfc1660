"""What a model is (a manifest, a network and weights), and how one is installed."""
