"""The functions behind `import contour_node`. The commands call them too.

They print nothing, and leave the settings of the process as they found them.
"""
