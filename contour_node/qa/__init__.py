"""Quality assurance: commissioning, constancy, the phantom, and planners' edits."""
