"""The node's status for Prometheus."""

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from contour_node.store.status import NEEDED_ROLES, Status


def prometheus_text(status: Status) -> bytes:
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"contour_node_{name}", meaning, labels, registry=registry)

    gauge("free_bytes", "Free space in the data folder").set(status.free_gb * 1e9)
    gauge("open_alerts", "Alerts neither sent nor acknowledged").set(status.open_alerts)
    jobs, roles = (
        gauge("jobs", "Jobs by state", "state"),
        gauge("role_up", "1 if it runs", "role"),
    )
    for state, count in status.jobs.items():
        jobs.labels(state).set(count)
    for role in NEEDED_ROLES:
        roles.labels(role).set(role not in status.missing_roles)
    waiting = gauge("deliveries_waiting", "Results not yet delivered", "destination")
    failing = gauge(
        "destination_failing_seconds", "How long deliveries have failed", "destination"
    )
    for outlet in status.destinations:
        waiting.labels(outlet.name).set(outlet.waiting)
        failing.labels(outlet.name).set(outlet.failing_seconds)
    return generate_latest(registry)
