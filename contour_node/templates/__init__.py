"""Templates: their formulas, and the providers that formulas take masks from."""
