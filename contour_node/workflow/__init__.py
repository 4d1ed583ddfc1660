"""The rules by which a series becomes a job, and its result leaves. Knows no socket."""
