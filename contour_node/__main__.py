"""Running the contour-node command as `python -m contour_node`."""

import sys
from pathlib import Path

# `python -m` searches the current folder first, where a file or folder that is named
# like a library would hide that library.
if sys.path[0] == str(Path.cwd()):
    del sys.path[0]

from contour_node.cli.main import main

main()
