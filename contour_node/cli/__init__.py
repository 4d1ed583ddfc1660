"""The contour-node command. Heavy imports wait until a command needs them."""
