"""Web pages and metrics."""
