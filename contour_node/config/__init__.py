"""INI files to typed settings, templates and routes."""
