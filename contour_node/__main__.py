from contour_node.cli.main import main

main()
