"""Reading a site's INI files into typed settings, templates and routes."""
