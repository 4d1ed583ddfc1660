"""What becomes of a result that still fits, when its series comes again or falls into doubt."""

from contour_node.config.settings import Settings
from contour_node.store.schema import Job, SeriesRow
from contour_node.store.states import State
from contour_node.store.store import Transaction
from contour_node.workflow import completeness, jobs, losses

# How often repeats may have a result delivered again within a day. More looks like a loop.
MAX_REPEATS = 5
MAX_FORWARDED_REPEATS = 1
_DAY_SECONDS = 24 * 3600
_SENT_BACK = (
    "The destination sent the forwarded images back, so nothing is delivered again."
)
_LOOP = (
    "The series keeps coming back after each delivery, so it is not delivered again. Stop the "
    "rule that routes it back to this node, or use `contour-node resend`."
)


def reconsider_result(
    transaction: Transaction, series: SeriesRow, missing_files: str, settings: Settings
) -> None:
    job = series.job
    objection = completeness.objection(series) or missing_files
    if objection:
        is_harmless = series.content_digest and losses.is_only_a_broken_repeat(series)
        if job.state == State.DELIVERED and is_harmless and not missing_files:
            jobs.follow_deliveries(transaction, job)
        else:
            jobs.hold_result(transaction, job, objection)
    elif not series.content_digest:
        jobs.start_over(transaction, job, "The images have changed.")
    else:
        if job.state == State.HELD:
            for delivery in job.deliveries:
                delivery.first_tried_at = (
                    None  # the time on hold does not count towards giving up
                )
        if series.is_resent:
            _answer_repeat(transaction, job, settings)
        else:
            jobs.follow_deliveries(transaction, job)


def _answer_repeat(transaction: Transaction, job: Job, settings: Settings) -> None:
    """Whoever sends a series again wants its result again, unless that would make a loop."""
    series = job.series
    refusal = _loop_in(transaction, job, settings)
    transaction.record("repeated", job, peer=series.peer, reason=refusal)
    if refusal == _LOOP:
        transaction.alert(_LOOP, job)
    if refusal:
        jobs.follow_deliveries(transaction, job)
    elif jobs.state_of_deliveries(job) in (State.SENDING, State.DELIVERED):
        jobs.deliver_again(transaction, job)
    else:
        jobs.start_over(transaction, job, "The series was sent again.")


def _loop_in(transaction: Transaction, job: Job, settings: Settings) -> str:
    """Why this repeat is taken for the echo of our own delivery, or else ""."""
    series = job.series
    forwarded = [delivery for delivery in job.deliveries if delivery.has_forwarded]
    for delivery in forwarded:
        destination = settings.destinations.get(delivery.destination)
        if (
            destination
            and destination.keys.ae_title.upper() == series.calling_ae.upper()
        ):
            return _SENT_BACK
    # A router may stand between, and then only the count of repeats gives the loop away.
    if any(delivery.state != State.SENDING for delivery in job.deliveries):
        recent = [at for at in series.repeats if transaction.now - at < _DAY_SECONDS]
        if len(recent) >= (MAX_FORWARDED_REPEATS if forwarded else MAX_REPEATS):
            return _LOOP
        series.repeats = [*recent, transaction.now]
    return ""
