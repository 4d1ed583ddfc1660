"""The node's status in the text format of Prometheus."""

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from contour_node.store.status import BYTES_PER_GB, NEEDED_ROLES, Status


def prometheus_text(status: Status) -> bytes:
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"contour_node_{name}", meaning, labels, registry=registry)

    free_bytes = gauge("free_bytes", "Free space in the data folder")
    free_bytes.set(status.free_gb * BYTES_PER_GB)

    open_alerts = gauge("open_alerts", "Alerts neither sent nor acknowledged")
    open_alerts.set(status.open_alerts)

    jobs = gauge("jobs", "Jobs by state", "state")
    for state, count in status.jobs.items():
        jobs.labels(state).set(count)

    role_up = gauge("role_up", "1 if it runs", "role")
    for role in NEEDED_ROLES:
        is_running = role not in status.missing_roles
        role_up.labels(role).set(is_running)

    waiting = gauge(
        "deliveries_waiting",
        "Results not yet delivered",
        "destination",
    )
    failing_seconds = gauge(
        "destination_failing_seconds",
        "How long deliveries have failed",
        "destination",
    )
    for destination in status.destinations:
        name = destination.name
        waiting.labels(name).set(destination.waiting)
        failing_seconds.labels(name).set(destination.failing_seconds)

    return generate_latest(registry)
