"""Taking stock when a transfer ends: what it brought, what it lost, and how long to wait now."""

from collections.abc import Sequence

from contour_node.store.schema import ImageRow, SeriesRow
from contour_node.store.spool import key_in
from contour_node.store.states import Sign
from contour_node.store.store import Transaction
from contour_node.workflow import completeness, identity, jobs, losses, phases, strays
from contour_node.workflow.transfers import Lost, Stored, Transfer

BEFORE_ABORT = (
    "Its association broke off in a later series, so check both ends of the scan"
)


def take_stock(
    transaction: Transaction,
    series: SeriesRow,
    transfer: Transfer,
    quiet_seconds: float,
) -> None:
    series.transfers = [row for row in series.transfers if row.id != transfer.row_id]
    jobs.require_job(transaction, series, transfer.arrival.patient_id)
    completeness.reopen(transaction, series)

    is_first = not series.images
    keys = {key_in(image.file) for image in transfer.stored}
    if keys:
        identity.file_under(transaction, series, transfer.arrival.patient_id)
        _add_images(series, transfer.stored, transfer.revision)
        strays.acquit_others(transaction, series, keys)
        series.study_uid = transfer.arrival.study_uid
        series.modality = transfer.arrival.modality
        series.is_resent = True
    count = len(series.current_images)
    if not series.job.deliveries:
        series.job.instances = count

    came_whole = len(keys) == count
    lost = list(transfer.lost)
    # A fault close by in time counts only against a series that does not speak for itself.
    if not came_whole or count < 2 or completeness.late_start(series):
        lost += _faults_close_by(transaction, transfer, is_first)
    for each in lost:
        losses.add_loss(series, each, transfer.revision, transfer.stored)
    if lost:
        transaction.record("interrupted", series.job, peer=series.peer, instances=count)
    elif transfer.is_before_abort:
        losses.add_doubt(series, BEFORE_ABORT)
    elif came_whole:
        series.doubts = []

    is_sure = came_whole and not completeness.doubts(series)
    wait_seconds = (
        quiet_seconds if is_sure else quiet_seconds * completeness.LONG_WAIT_FACTOR
    )
    phases.begin_quiet_period(series, transaction.now, wait_seconds)
    # Work starts at once, unless the sender seems to be in the middle of the series.
    is_finished = len(keys) > 1 and (came_whole or bool(lost))
    delay_seconds = 0 if is_finished else quiet_seconds
    completeness.let_rest(series, transaction.now + delay_seconds)


def _faults_close_by(
    transaction: Transaction, transfer: Transfer, is_first: bool
) -> list[Lost]:
    """Stray losses just before the series began, and an abort in a later series of its batch."""
    found = strays.before(transaction, transfer.arrival) if is_first else []
    if transfer.is_before_abort:
        found.append(Lost(Sign.INTERRUPTED))
    return found


def _add_images(series: SeriesRow, stored: Sequence[Stored], revision: int) -> None:
    """The same bytes again need no comparison. Other bytes under a known UID get another row."""
    latest = {row.key: row for row in series.images}
    for image in stored:
        key = key_in(image.file)
        if key not in latest or latest[key].is_excused:
            series.content_digest = ""
        if key in latest and latest[key].file == image.file:
            latest[key].last_brought = max(latest[key].last_brought, revision)
            latest[key].is_excused = False
            continue
        latest[key] = ImageRow(
            key=key,
            file=image.file,
            number=image.number,
            first_brought=revision,
            last_brought=revision,
        )
        series.images.append(latest[key])
