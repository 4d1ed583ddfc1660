"""Reading what planners made of each structure. It is kept for as long as the queue."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from contour_node.qa.drift import ACCEPTED, Chart, unedited_alerts
from contour_node.store.schema import Review

MAX_CHARTED_REVIEWS = 20_000


def charts_and_alerts(session: Session) -> tuple[list[Chart], list[str]]:
    """Chart the newest reviews, and list the alerts that they give grounds for."""
    columns = select(
        Review.structure,
        Review.model,
        Review.scanner,
        Review.dice,
        Review.verdict,
        Review.job_id,
    )
    query = columns.order_by(Review.id.desc()).limit(MAX_CHARTED_REVIEWS)
    newest_first = session.execute(query).all()

    charts: dict[tuple[str, str, str], Chart] = {}
    was_edited_by_job: dict[int, bool] = {}
    for structure, model, scanner, dice, verdict, job_id in reversed(newest_first):
        key = (structure, model, scanner)
        if key not in charts:
            charts[key] = Chart(structure, model, scanner)
        charts[key].dice.append(dice)
        charts[key].verdicts.append(verdict)

        was_edited_by_job.setdefault(job_id, False)
        if verdict != ACCEPTED:
            was_edited_by_job[job_id] = True

    alerts = []
    for chart in charts.values():
        alerts += chart.alerts
    alerts += unedited_alerts(list(was_edited_by_job.values()))
    sorted_charts = [charts[key] for key in sorted(charts)]
    return sorted_charts, alerts
