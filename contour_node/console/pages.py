"""The console's pages."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from flask import (
    Flask,
    abort,
    flash,
    redirect,
    render_template,
    request,
    session,
    url_for,
)
from flask.typing import ResponseReturnValue
from prometheus_client import CONTENT_TYPE_LATEST

from contour_node.config.settings import Settings
from contour_node.console.access import require_login
from contour_node.console.metrics import prometheus_text
from contour_node.console.viewer import viewer_for
from contour_node.core.display import CT_WINDOWS_HU
from contour_node.errors import ContourNodeError, HoldError
from contour_node.qa.drift import control_charts
from contour_node.qa.reviews import charts_and_alerts
from contour_node.store.listing import Filter, job_story, list_jobs
from contour_node.store.schema import Job
from contour_node.store.spool import Spool
from contour_node.store.states import State
from contour_node.store.status import read_status
from contour_node.store.store import Store
from contour_node.workflow import operations
from contour_node.workflow.completeness import image_paths

_ROWS = 100
_ACTIONS = {"retry": operations.retry, "release": operations.release}
_JOB = "/jobs/<int(min=1, max=2147483647):job_id>"


def make_app(store: Store, settings: Callable[[], Settings]) -> Flask:
    app, pages = Flask(__name__), _Pages(store, settings)
    require_login(app, store, settings().console.https_proxy)
    views: dict[str, Callable[..., ResponseReturnValue]] = {
        "/": pages.queue,
        _JOB: pages.job,
        f"{_JOB}/slice": pages.slice,
        "/destinations": pages.destinations,
        "/monitoring": pages.monitoring,
        "/healthz": pages.healthz,
        "/metrics": pages.metrics,
    }
    for rule, view in views.items():
        app.add_url_rule(rule, view_func=view)
    app.add_url_rule(
        f"{_JOB}/<any(retry, release):action>", view_func=pages.act, methods=["POST"]
    )
    return app


class _Pages:
    def __init__(self, store: Store, settings: Callable[[], Settings]) -> None:
        self._store, self._settings = store, settings
        self._seen: dict[tuple[str, str], set[int]] = {}

    def queue(self) -> ResponseReturnValue:
        state, patient_id = (
            request.args.get("state", ""),
            request.args.get("patient", "").strip(),
        )
        if (state and state not in map(str, State)) or not patient_id.isprintable():
            abort(400)
        jobs = list_jobs(self._store, Filter(_ROWS, state, patient_id))[::-1]
        self._note_seen("queue", [job["id"] for job in jobs])
        return render_template(
            "queue.html", jobs=jobs, status=read_status(self._store, self._settings())
        )

    def job(self, job_id: int) -> ResponseReturnValue:
        try:
            story = job_story(self._store, job_id)
        except ContourNodeError:
            abort(404)
        self._note_seen("job", [job_id])
        return render_template(
            "job.html", job=story, windows=CT_WINDOWS_HU, **self._slice_values(job_id)
        )

    def slice(self, job_id: int) -> ResponseReturnValue:
        values = self._slice_values(job_id)
        self._note_seen("job", [job_id])
        return render_template("slice.html", **values)

    def act(self, job_id: int, action: str) -> ResponseReturnValue:
        try:
            _ACTIONS[action](self._store, job_id, session["user"])
        except ContourNodeError as error:
            flash(str(error))
        return redirect(url_for("job", job_id=job_id))

    def destinations(self) -> ResponseReturnValue:
        return render_template(
            "destinations.html", status=read_status(self._store, self._settings())
        )

    def monitoring(self) -> ResponseReturnValue:
        with self._store.reading() as reading:
            charts, alerts = charts_and_alerts(reading)
        return render_template(
            "monitoring.html", figures=control_charts(charts), alerts=alerts
        )

    def healthz(self) -> ResponseReturnValue:
        status = read_status(self._store, self._settings())
        is_full = status.free_gb < self._settings().node.min_free_gb
        problems = [f"no {role}" for role in status.missing_roles] + [
            "disk full"
        ] * is_full
        return {"problems": problems}, 503 if problems else 200

    def metrics(self) -> ResponseReturnValue:
        return prometheus_text(read_status(self._store, self._settings())), {
            "Content-Type": CONTENT_TYPE_LATEST
        }

    def _note_seen(self, page: str, job_ids: list[int]) -> None:
        """Once for each login, so that a page which refreshes itself does not flood the log."""
        seen = self._seen.setdefault((session["token"], page), set())
        if new := [job_id for job_id in job_ids if job_id not in seen]:
            with self._store.writing() as transaction:
                job = transaction.session.get(Job, new[0]) if page == "job" else None
                listed = None if job else list(map(str, new))
                transaction.record(
                    "viewed", job, operator=session["user"], page=page, jobs=listed
                )
            seen.update(new)

    def _slice_values(self, job_id: int) -> dict[str, Any]:
        spool = self._store.spool
        with self._store.reading() as reading:
            job = reading.get(Job, job_id) or abort(404)
            images, rtstruct = _files_to_show(spool, job)
        if not images:
            return {"viewer": None, "problem": "The images are not here."}
        window = request.args.get("window", "")
        try:
            viewer = viewer_for(tuple(images), rtstruct)
            z = min(
                max(request.args.get("z", viewer.busiest_slice, type=int), 0),
                len(viewer.frames) - 1,
            )
            picture = viewer.picture(
                z, window if window in CT_WINDOWS_HU else next(iter(CT_WINDOWS_HU))
            )
        except HoldError:
            return {
                "viewer": None,
                "problem": "The images are not one volume, so they are not shown.",
            }
        return {"viewer": viewer, "z": z, "picture": picture}


def _files_to_show(spool: Spool, job: Job) -> tuple[list[Path], Path | None]:
    """A result is never drawn on images that it was not made from, such as corrected ones."""
    series = job.series
    images = image_paths(spool, series)
    fits = bool(job.content_digest) and job.content_digest == series.content_digest
    results = [each.rtstruct.name for each in job.deliveries if each.objects]
    if results and fits and not series.has_versions:
        return images, spool.result(series.key, results[0])
    return (images if job is series.job else []), None
