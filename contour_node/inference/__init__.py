"""Running a model on a volume.

The engine has a recipe prepare the scan, runs the network over it in tiles, and has
the recipe turn the network's outputs, its logits, into masks. Whatever differs between
families of models is in `recipes`.
"""
