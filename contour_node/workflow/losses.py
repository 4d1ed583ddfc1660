"""Signs that a series is not whole, and what answers each of them.

| Sign          | Answered by a later transfer of                          |
|---------------|----------------------------------------------------------|
| refused       | that very image                                          |
| unreadable    | that very image, or the whole series                     |
| interrupted   | the image that was cut off, if any, and the whole series |
|               | or the rest of it                                        |
| corrected     | the whole series                                         |
| contradicted  | the whole series                                         |
| other patient | nothing: an operator must decide                         |

"The whole series" is every image that the node knows of. An operator's `release`
command answers all signs.
"""

from collections.abc import Callable, Sequence

from contour_node.store.schema import ImageRow, Loss, SeriesRow
from contour_node.store.states import LossSign
from contour_node.workflow.transfers import Lost, StoredImage

# The most serious comes first, and is the one that a held job shows.
REASONS = {
    LossSign.OTHER_PATIENT: (
        "Objects with this series' UID name different patients: find out who was "
        "scanned, and then release this job, or cancel it and send the series again."
    ),
    LossSign.CONTRADICTED: (
        "The series came to another called title with different content: send the "
        "right version again, or cancel this job."
    ),
    LossSign.REFUSED: (
        "The node refused images of this series, so they are missing: see the "
        "`refused` lines of the audit log, and send them again."
    ),
    LossSign.UNREADABLE: (
        "The node refused an unreadable image that may belong to this series: send "
        "the series again."
    ),
    LossSign.INTERRUPTED: (
        "The transfer was interrupted, so images may be missing: send the series again."
    ),
    LossSign.CORRECTED: (
        "Only some of the images came again with different content: send the whole "
        "corrected series. If it has other images than before, cancel this job first."
    ),
}
RESUMED = (
    "The transfer was interrupted and taken up again, so check both ends of the scan"
)


def add_loss(
    series: SeriesRow,
    lost: Lost,
    revision: int,
    stored: Sequence[StoredImage] = (),
) -> None:
    """Add a sign of loss. Only a transfer that begins after `revision` can answer it.

    `stored` is what the transfer that met the loss had brought.
    """
    next_numbers = []
    if lost.sign == LossSign.INTERRUPTED:
        next_numbers = _next_numbers(series, stored)
    loss = Loss(
        sign=lost.sign,
        revision=revision,
        image_keys=list(lost.image_keys),
        is_suspected=lost.is_suspected,
        next_numbers=next_numbers,
    )
    series.losses.append(loss)


def drop_answered(series: SeriesRow) -> None:
    """Remove the signs that later transfers have answered.

    Call this only when the versions have been compared, so that each image has one row.
    """
    images = _Images(series.current_images)
    for loss in list(series.losses):
        is_answered = _ANSWERS[loss.sign]
        if is_answered(images, loss):
            series.losses.remove(loss)
        elif images.resume_after(loss):
            series.losses.remove(loss)
            add_doubt(series, RESUMED)


def add_doubt(series: SeriesRow, warning: str) -> None:
    """A doubt holds no job. It prolongs the wait, and goes out as a warning."""
    if warning not in series.doubts:
        # SQLAlchemy would not notice a change to the list in place.
        series.doubts = [*series.doubts, warning]


def standing_signs(series: SeriesRow) -> set[LossSign]:
    return {loss.sign for loss in series.losses}


def reason_to_hold(series: SeriesRow) -> str:
    """The reason for the most serious sign that stands, or else ""."""
    signs = standing_signs(series)
    for sign, reason in REASONS.items():
        if sign in signs:
            return reason
    return ""


def is_only_a_broken_repeat(series: SeriesRow) -> bool:
    """Whether all signs are interruptions, and any image they cut off is here."""
    keys_here = {image.key for image in series.images}
    for loss in series.losses:
        if loss.sign != LossSign.INTERRUPTED:
            return False
        if not keys_here.issuperset(loss.image_keys):
            return False
    return True


class _Images:
    """The images of a series, and what the transfers since a loss have brought of them.

    Time is counted in revisions of the series. An image that never came has 0.
    """

    def __init__(self, images: Sequence[ImageRow]) -> None:
        self._last_brought = {}  # by the image's key
        self._first_brought = {}  # by the image's number
        for image in images:
            self._last_brought[image.key] = image.last_brought
            self._first_brought[image.number] = image.first_brought

        revisions = set(self._last_brought.values())
        self._oldest = min(revisions, default=0)
        self._came_one_by_one = len(revisions) == len(images)

    def all_came_after(self, loss: Loss) -> bool:
        return self._oldest > loss.revision

    def lost_image_came(self, loss: Loss) -> bool:
        for key in loss.image_keys:
            last_brought = self._last_brought.get(key, 0)
            if last_brought > loss.revision:
                return True
        return False

    def lost_image_or_all_came(self, loss: Loss) -> bool:
        return self.lost_image_came(loss) or self.all_came_after(loss)

    def make_up_for_interruption(self, loss: Loss) -> bool:
        if not loss.image_keys:
            return self.all_came_after(loss)
        if not self.lost_image_came(loss):
            return False
        # A sender that opens an association for each image loses no more than that one.
        return self.all_came_after(loss) or self._came_one_by_one

    def never_answer(self, _loss: Loss) -> bool:
        return False

    def resume_after(self, loss: Loss) -> bool:
        """Whether the sender went on with the very images that were next."""
        if not loss.next_numbers:
            return False
        if loss.image_keys and not self.lost_image_came(loss):
            return False
        for number in loss.next_numbers:
            first_brought = self._first_brought.get(number, 0)
            if first_brought <= loss.revision:
                return False
        return True


# This is the table at the top of the module, except for "the rest of it", which is
# `resume_after` and leaves a doubt.
_ANSWERS: dict[LossSign, Callable[[_Images, Loss], bool]] = {
    LossSign.REFUSED: _Images.lost_image_came,
    LossSign.UNREADABLE: _Images.lost_image_or_all_came,
    LossSign.INTERRUPTED: _Images.make_up_for_interruption,
    LossSign.CORRECTED: _Images.all_came_after,
    LossSign.CONTRADICTED: _Images.all_came_after,
    LossSign.OTHER_PATIENT: _Images.never_answer,
}


def _next_numbers(series: SeriesRow, stored: Sequence[StoredImage]) -> list[int]:
    """The numbers of the next two images, if the sender counts up or down by one.

    It takes two, because one alone could come next by chance.
    """
    last_two: Sequence[StoredImage | ImageRow]
    if len(stored) >= 2:
        last_two = stored[-2:]
    else:
        last_two = series.images[-2:]
    numbers = [image.number for image in last_two if image.number is not None]
    if len(numbers) < 2:
        return []

    previous, last = numbers
    step = last - previous
    if abs(step) != 1:
        return []
    return [last + step, last + 2 * step]
