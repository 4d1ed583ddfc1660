"""Files that are made ahead of time, so that receiving an image is quicker."""

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from contour_node.files import new_draft_path

_MAX_BLANK_BYTES = 4 * 2**20
_blank_makers = ThreadPoolExecutor()


class Blanks:
    """Makes the file for a sender's next image while the disk still syncs this one.

    A blank is a draft full of zeros. Overwriting one takes much less time than
    creating a file and filling it.
    """

    def __init__(self) -> None:
        self._folder: Path | None = None
        self._next_blank: Future[Path] | None = None

    def take(self, folder: Path, size: int) -> Path | None:
        """Return the blank that is ready, and begin another of `size` bytes.

        There is none until two images in a row have gone to this folder.
        """
        if folder != self._folder:
            self.discard()
            self._folder = folder
            return None

        blank = self._wait_for_blank()
        next_size = min(size, _MAX_BLANK_BYTES)
        self._next_blank = _blank_makers.submit(_make_blank, folder, next_size)
        return blank

    def discard(self) -> None:
        blank = self._wait_for_blank()
        if blank:
            blank.unlink(missing_ok=True)

    def _wait_for_blank(self) -> Path | None:
        """Hand over the blank that was begun, unless it could not be made."""
        begun = self._next_blank
        self._next_blank = None
        if begun is None or begun.exception():
            return None
        return begun.result()


def _make_blank(folder: Path, size: int) -> Path:
    blank = new_draft_path(folder)
    zeros = bytes(size)
    blank.write_bytes(zeros)
    return blank
