"""Telling a repeat from a correction by what the images hold, and what each does to a result."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import select

from contour_node.dicom.content import combined
from contour_node.store.schema import ImageRow, Job, SeriesRow
from contour_node.store.spool import Spool
from contour_node.store.states import Phase, Sign, State
from contour_node.store.store import Transaction
from contour_node.workflow import completeness, jobs, losses, phases
from contour_node.workflow.transfers import Lost

# From files, and the keywords that routing reads, to the digest of what each file holds.
Digester = Callable[[Sequence[Path], Sequence[str]], list[str]]


@dataclass(frozen=True)
class Findings:
    digests: dict[str, str] = field(
        default_factory=dict
    )  # by file, for images with versions
    series_digest: str = ""


@dataclass(frozen=True)
class Comparison:
    """The files to read. It is planned and concluded in the queue, and run outside it."""

    versions: list[Path]
    keywords: list[str]
    whole_series: list[
        Path
    ]  # empty, unless only these can show that a result still fits
    result_keywords: list[str]

    @classmethod
    def plan(cls, spool: Spool, series: SeriesRow, keywords: list[str]) -> "Comparison":
        folder = spool.image_folder(series.key)
        names = {
            row.file for rows in _versions(series) if len(rows) > 1 for row in rows
        }
        result = _standing_result(series)
        result_keywords = result.routing_keywords if result else []
        whole_series = []
        if result and not series.content_digest:
            paths = completeness.image_paths(spool, series)
            whole_series = paths if len(paths) == result.instances else []
        versions = [folder / name for name in sorted(names)]
        return cls(
            versions,
            sorted({*keywords, *result_keywords}),
            whole_series,
            result_keywords,
        )

    def run(self, digester: Digester) -> Findings:
        digests = digester(self.versions, self.keywords) if self.versions else []
        by_file = {
            path.name: digest
            for path, digest in zip(self.versions, digests, strict=True)
        }
        if not self.whole_series:
            return Findings(by_file)
        return Findings(
            by_file, combined(digester(self.whole_series, self.result_keywords))
        )


def conclude(transaction: Transaction, series: SeriesRow, findings: Findings) -> None:
    """Leaves one row for each image, and takes back every result that no longer fits them."""
    corrected = _keep_latest_versions(series, findings.digests)
    result = _standing_result(series)
    if corrected:
        series.content_digest = ""
    elif (
        result
        and findings.series_digest
        and findings.series_digest == result.content_digest
    ):
        series.content_digest = findings.series_digest

    # Fewer images than before, once the earlier ones are deleted, may be the start of a repeat.
    count = len(series.current_images)
    if (
        result
        and not series.content_digest
        and (corrected or count >= result.instances)
    ):
        has_grown = not corrected and count > result.instances
        cause = (
            "More images came"
            if has_grown
            else "The images came again with other content"
        )
        jobs.recall(transaction, series.jobs, f"{cause} after the result had left")
        if series.job.deliveries:
            jobs.start_over(transaction, series.job, f"{cause}.")
    if corrected:
        transaction.record(
            "corrected", series.job, peer=series.peer, instances=corrected
        )


def file_under(transaction: Transaction, series: SeriesRow, patient_id: str) -> None:
    """Images that name another patient get a job of their own, before they are recorded."""
    others = [job for job in series.jobs if job.patient_id != patient_id]
    cause = "The series came again under another patient"
    if jobs.recall(transaction, others, cause) and series.images:
        # The node has the images of both, and cannot know who was scanned.
        losses.add_loss(series, Lost(Sign.OTHER_PATIENT), series.revision)
    job = series.job
    if job.patient_id != patient_id:
        series.content_digest = ""
        if job.announced and not job.has_left_the_node:
            transaction.alert(f"{cause}, so this job will deliver nothing.", job)
        if job.announced or job.deliveries:
            job = jobs.supersede(transaction, job, f"{cause}.", patient_id)
        job.patient_id = patient_id
    for twin in _twins(transaction, series):
        if twin.job.patient_id != patient_id:
            _contradict(transaction, twin)


def compare_with_twins(transaction: Transaction, series: SeriesRow) -> None:
    """For a new result. A correction may have come to one called title and not to another."""
    for twin in _twins(transaction, series):
        is_settled = twin.content_digest and twin.phase not in (
            Phase.ARRIVING,
            Phase.COMPARING,
        )
        is_comparable = twin.job.deliveries and (
            twin.job.routing_keywords == series.job.routing_keywords
            and len(twin.content_digest)
            == len(series.content_digest)  # format 1's is shorter
        )
        if (
            is_settled
            and is_comparable
            and twin.content_digest != series.content_digest
        ):
            _contradict(transaction, min(twin, series, key=phases.last_arrival))


def _twins(transaction: Transaction, series: SeriesRow) -> list[SeriesRow]:
    """The same series, as it was sent to other called titles."""
    same_uid = select(SeriesRow).where(
        SeriesRow.uid == series.uid, SeriesRow.id != series.id
    )
    return list(transaction.session.scalars(same_uid.with_for_update()))


def _contradict(transaction: Transaction, series: SeriesRow) -> None:
    cause = "The series came to another called title with different content"
    jobs.recall(transaction, series.jobs, cause)
    is_known = any(loss.sign == Sign.CONTRADICTED for loss in series.losses)
    if not is_known and series.job.state not in (State.IGNORED, State.CANCELLED):
        completeness.suspect(transaction, series, Lost(Sign.CONTRADICTED))


def _standing_result(series: SeriesRow) -> Job | None:
    """The latest job whose result may yet leave, or has left without a warning since."""
    if series.job.deliveries:
        return series.job
    in_use = [
        job for job in series.jobs if job.has_left_the_node and not job.is_recalled
    ]
    return in_use[-1] if in_use else None


def _versions(series: SeriesRow) -> list[list[ImageRow]]:
    """The rows of each image, oldest first."""
    by_key = defaultdict(list)
    for row in series.images:
        by_key[row.key].append(row)
    return list(by_key.values())


def _keep_latest_versions(series: SeriesRow, digests: dict[str, str]) -> int:
    """Returns how many images were corrected.

    Old and new versions must not make one volume, so a correction is a sign of loss until every
    image has come again.
    """
    kept: list[ImageRow] = []
    old_last_brought: list[int] = []
    new_first_brought: list[int] = []
    for *earlier, latest in _versions(series):
        kept.append(latest)
        while earlier and digests[earlier[-1].file] == digests[latest.file]:
            same = earlier.pop()
            latest.first_brought = same.first_brought
            latest.last_brought = max(latest.last_brought, same.last_brought)
        if earlier:
            old_last_brought.append(max(row.last_brought for row in earlier))
            new_first_brought.append(latest.first_brought)
    series.images = kept
    if old_last_brought:
        is_under_way = any(
            loss.sign == Sign.CORRECTED and loss.revision >= max(old_last_brought)
            for loss in series.losses
        )
        if not is_under_way:
            began_after = max(*old_last_brought, min(new_first_brought) - 1)
            losses.add_loss(series, Lost(Sign.CORRECTED), began_after)
    return len(old_last_brought)
