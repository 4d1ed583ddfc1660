"""What planners made of each structure, kept for as long as the queue."""

from collections import defaultdict

from sqlalchemy import select
from sqlalchemy.orm import Session

from contour_node.qa.drift import Chart, unedited_alerts
from contour_node.store.schema import Review

WINDOW = 20_000  # the newest rows that are charted


def charts_and_alerts(session: Session) -> tuple[list[Chart], list[str]]:
    columns = (
        Review.structure,
        Review.model,
        Review.scanner,
        Review.dice,
        Review.verdict,
        Review.job_id,
    )
    rows = session.execute(
        select(*columns).order_by(Review.id.desc()).limit(WINDOW)
    ).all()
    charts: dict[tuple[str, str, str], Chart] = {}
    was_edited: dict[int, bool] = defaultdict(bool)
    for structure, model, scanner, dice, verdict, job_id in reversed(rows):
        chart = charts.setdefault(
            (structure, model, scanner), Chart(structure, model, scanner, [], [])
        )
        chart.dice.append(dice)
        chart.verdicts.append(verdict)
        was_edited[job_id] |= verdict != "accepted"
    alerts = [alert for chart in charts.values() for alert in chart.alerts]
    return [charts[key] for key in sorted(charts)], alerts + unedited_alerts(
        list(was_edited.values())
    )
