"""The contour-node command.

Each command imports what it needs only when it runs, so that `--help` and the queue
commands start without torch, scipy or matplotlib. A command's docstring is its help.
"""
