"""Quality assurance: commissioning, constancy, the phantom, and the edits of planners."""
