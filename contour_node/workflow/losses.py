"""Signs that a series is not whole, and what answers each of them.

| Sign          | Answered by a later transfer of                                            |
|---------------|----------------------------------------------------------------------------|
| refused       | that very image                                                            |
| unreadable    | that very image, or the whole series                                       |
| interrupted   | the image that was cut off, if any, and the whole series or the rest of it |
| corrected     | the whole series                                                           |
| contradicted  | the whole series                                                           |
| other patient | nothing: an operator must decide                                           |

"The whole series" is every image that the node knows of. An operator's release answers all signs.
"""

from collections.abc import Callable, Sequence

from contour_node.store.schema import ImageRow, Loss, SeriesRow
from contour_node.store.states import Sign
from contour_node.workflow.transfers import Lost, Stored

# The most serious comes first, and is the one that a held job shows.
REASONS = {
    Sign.OTHER_PATIENT: "Objects with this series' UID name different patients: find out who was "
    "scanned, and then release this job, or cancel it and send the series again.",
    Sign.CONTRADICTED: "The series came to another called title with different content: send the "
    "right version again, or cancel this job.",
    Sign.REFUSED: "The node refused images of this series, so they are missing: see the `refused` "
    "lines of the audit log, and send them again.",
    Sign.UNREADABLE: "The node refused an unreadable image that may belong to this series: send "
    "the series again.",
    Sign.INTERRUPTED: "The transfer was interrupted, so images may be missing: send the series "
    "again.",
    Sign.CORRECTED: "Only some of the images came again with different content: send the whole "
    "corrected series. If it has other images than before, cancel this job first.",
}
RESUMED = (
    "The transfer was interrupted and taken up again, so check both ends of the scan"
)


def add_loss(
    series: SeriesRow, lost: Lost, revision: int, stored: Sequence[Stored] = ()
) -> None:
    """`stored` is what the transfer that met the loss had brought."""
    loss = Loss(
        sign=lost.sign,
        revision=revision,
        image_keys=list(lost.image_keys),
        is_suspected=lost.is_suspected,
        next_numbers=_next_numbers(series, stored)
        if lost.sign == Sign.INTERRUPTED
        else [],
    )
    series.losses.append(loss)


def drop_answered(series: SeriesRow) -> None:
    """To be called when each image has one row."""
    images = _Images(series.current_images)
    for loss in list(series.losses):
        if _ANSWERS[loss.sign](images, loss):
            series.losses.remove(loss)
        elif images.take_up_after(loss):
            series.losses.remove(loss)
            add_doubt(series, RESUMED)


def add_doubt(series: SeriesRow, warning: str) -> None:
    """A doubt does not hold the series: it prolongs the wait, and goes out as a warning."""
    if warning not in series.doubts:
        series.doubts = [*series.doubts, warning]


def reason_to_hold(series: SeriesRow) -> str:
    signs = {loss.sign for loss in series.losses}
    return next((reason for sign, reason in REASONS.items() if sign in signs), "")


def is_only_a_broken_repeat(series: SeriesRow) -> bool:
    """Whether the only signs are interruptions that show no image that is not here."""
    keys = {image.key for image in series.images}
    return all(
        loss.sign == Sign.INTERRUPTED and keys.issuperset(loss.image_keys)
        for loss in series.losses
    )


class _Images:
    """What the transfers since a loss have brought."""

    def __init__(self, images: Sequence[ImageRow]) -> None:
        self._last_brought = {image.key: image.last_brought for image in images}
        self._first_brought = {image.number: image.first_brought for image in images}
        self._oldest = min(self._last_brought.values(), default=0)
        self._came_one_by_one = len(set(self._last_brought.values())) == len(images)

    def all_came_after(self, loss: Loss) -> bool:
        return self._oldest > loss.revision

    def has_lost_image(self, loss: Loss) -> bool:
        return any(
            self._last_brought.get(key, 0) > loss.revision for key in loss.image_keys
        )

    def has_lost_image_or_all(self, loss: Loss) -> bool:
        return self.has_lost_image(loss) or self.all_came_after(loss)

    def make_up_for_interruption(self, loss: Loss) -> bool:
        if not loss.image_keys:
            return self.all_came_after(loss)
        # A sender that opens an association for each image loses no more than that one.
        return self.has_lost_image(loss) and (
            self.all_came_after(loss) or self._came_one_by_one
        )

    def take_up_after(self, loss: Loss) -> bool:
        """Whether the sender went on with the very images that were next."""
        if not loss.next_numbers or (loss.image_keys and not self.has_lost_image(loss)):
            return False
        return all(
            self._first_brought.get(n, 0) > loss.revision for n in loss.next_numbers
        )


_ANSWERS: dict[Sign, Callable[[_Images, Loss], bool]] = {
    Sign.REFUSED: _Images.has_lost_image,
    Sign.UNREADABLE: _Images.has_lost_image_or_all,
    Sign.INTERRUPTED: _Images.make_up_for_interruption,
    Sign.CORRECTED: _Images.all_came_after,
    Sign.CONTRADICTED: _Images.all_came_after,
    Sign.OTHER_PATIENT: lambda _images, _loss: False,
}


def _next_numbers(series: SeriesRow, stored: Sequence[Stored]) -> list[int]:
    """The next two images of a sender that counts up or down. One alone could be chance."""
    latest = stored[-2:] if len(stored) > 1 else series.images[-2:]
    numbers = [image.number for image in latest if image.number is not None]
    if len(numbers) < 2:
        return []
    step = numbers[1] - numbers[0]
    return [numbers[1] + step, numbers[1] + 2 * step] if abs(step) == 1 else []
