"""One attempt at a delivery, whatever carries it."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from contour_node.dicom.instance import Instance
from contour_node.errors import ContourNodeError, HoldError
from contour_node.store.spool import checksum_in, is_intact
from contour_node.store.states import Kind
from contour_node.workflow import completeness
from contour_node.workflow.answers import Answer, Verdict
from contour_node.workflow.outbox import Attempt, Outbox, Outgoing

Send = Callable[[Path], Answer]
# Opens the way to a destination for these files. It raises ContourNodeError where that fails.
Connect = Callable[[Sequence[Path]], AbstractContextManager[Send]]

_log = logging.getLogger(__name__)


def deliver(outbox: Outbox, attempt: Attempt, connect: Connect, address: str) -> None:
    images = [each.path for each in attempt.objects if each.kind == Kind.IMAGE]
    results = [each for each in attempt.objects if each.kind != Kind.IMAGE]
    if missing := completeness.missing_files(list({*attempt.images, *images})):
        outbox.hold_job(attempt, missing)
        return
    for result in results:
        if not _is_sound(result):
            reason = f"The stored {result.kind} is damaged or missing: retry the job."
            outbox.hold_delivery(attempt, reason)
            return
    try:
        problem = _send_all(outbox, attempt, connect) if attempt.objects else ""
    except HoldError as error:
        outbox.hold_job(attempt, str(error))
        return
    except ContourNodeError as error:
        problem = str(error)
    except Exception as error:
        _log.exception("Cannot send to %s", address)
        problem = f"sending failed ({type(error).__name__})"
    outbox.finish(attempt, problem, address)


def _send_all(outbox: Outbox, attempt: Attempt, connect: Connect) -> str:
    """Images, then the RTSTRUCT, then any SEG. Returns what must be tried again later."""
    reported: set[tuple[Kind, Verdict]] = set()
    with connect([attempt.rtstruct, *(each.path for each in attempt.objects)]) as send:
        for outgoing in attempt.objects:
            is_image = outgoing.kind == Kind.IMAGE
            if is_image and not is_intact(outgoing.path):
                raise HoldError(
                    "An image has been damaged on disk: send the series again."
                )
            # Between images, `note` looks. A PACS that sends each one back must not stall the rest.
            needs_look = not is_image or outgoing is attempt.objects[0]
            if needs_look and not outbox.clear_to_send(attempt, outgoing):
                break
            answer = send(outgoing.path)
            is_first_of_its_kind = (outgoing.kind, answer.verdict) not in reported
            reported.add((outgoing.kind, answer.verdict))
            may_go_on = outbox.note(
                attempt, outgoing, answer, alerts=is_first_of_its_kind
            )
            if answer.verdict == Verdict.LATER:
                return f"the peer did not take the {outgoing.kind}, {answer.text}"
            if not may_go_on:
                break
    return ""


def _is_sound(result: Outgoing) -> bool:
    if checksum_in(result.path.name):
        return is_intact(result.path)
    # Format 1 kept no checksum. A file that was cut short lacks its last attribute.
    try:
        stored = Instance.read(result.path)
    except HoldError:
        return False
    if result.kind == Kind.RTSTRUCT:
        return stored.text("ApprovalStatus") == "UNAPPROVED"
    return "PixelData" in stored.header
