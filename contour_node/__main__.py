import sys
from pathlib import Path

# `python -m` puts the current folder first, where one named like a library would hide it.
if sys.path[0] == str(Path.cwd()):
    del sys.path[0]

from contour_node.cli.main import main

main()
