"""The web console, with its pages for people and its metrics for monitoring."""
