"""The role that contours. Its models stay loaded between jobs."""

import logging
import time
from dataclasses import replace
from pathlib import Path

from contour_node.config.commissioning import commissioning_status
from contour_node.config.settings import Destination, Settings
from contour_node.errors import ContourNodeError, HoldError
from contour_node.imaging.series import read_series
from contour_node.node.constancy import check_constancy
from contour_node.node.counting import require_source_count
from contour_node.node.feedback import review_next
from contour_node.node.role import HEARTBEAT_SECONDS, Role
from contour_node.pipeline import Pipeline
from contour_node.rt.structure_set import StructureSet
from contour_node.rt.writer import write_rtstruct
from contour_node.store.outbox import UNKNOWN_DESTINATION
from contour_node.store.schema import Delivery
from contour_node.store.spool import digest_of
from contour_node.store.states import State
from contour_node.store.store import Store
from contour_node.store.work import Claim, Origin, Work

_FIRST_CONSTANCY_SECONDS = 1800  # a restart is when things change, but first comes the backlog
_log = logging.getLogger(__name__)


class Worker(Role):
    def __init__(self, settings: Settings, store: Store, owner: str) -> None:
        super().__init__(settings, store)
        self._work, self._owner = Work(store, owner), owner
        self._constancy_due = store.clock() + _FIRST_CONSTANCY_SECONDS
        self._pipeline = Pipeline(settings.models, settings.node.device)
        self._claims: dict[int, Claim] = {}
        self._work.take_back_abandoned(also_own=True)
        for route in settings.routes:
            self._pipeline.load_models(settings.template(route.keys.template))
        self.device = self._pipeline.device_in_use
        self.every(HEARTBEAT_SECONDS, self._tend_leases)

    def work(self) -> None:
        _log.info("Ready")
        # With a GPU, a second thread reads and writes one series while the other's is on it.
        if self.device.startswith("cuda"):
            self.keep_doing(self.run_one)
        self.keep_doing(self._next_task)
        self.wait_until_stopped()
        for claim in list(self._claims.values()):
            self._work.hand_back(claim)

    def run_one(self) -> bool:
        """Whether there was a job."""
        claim = self._work.claim()
        if claim is None:
            return False
        self._claims[id(claim)] = claim
        try:
            self._contour(claim)
        except HoldError as error:
            self._work.hold(claim, str(error))
        except ContourNodeError as error:
            self._work.fail(claim, str(error))
        except Exception as error:
            _log.exception("Job %s failed", claim.job_id)
            self._work.fail(claim, f"Contouring failed with {type(error).__name__}: {error}.")
        finally:
            del self._claims[id(claim)]
        return True

    def _next_task(self) -> bool:
        """Patients first."""
        return (
            self.run_one()
            or review_next(self.store, self.settings.aliases)
            or self._test_constancy()
        )

    def _test_constancy(self) -> bool:
        hours = self.settings.node.constancy_hours
        if not hours or self.store.clock() < self._constancy_due:
            return False
        self._constancy_due = self.store.clock() + hours * 3600
        check_constancy(self.settings, self.store, self._pipeline, self._owner)
        return True

    def _tend_leases(self) -> None:
        for claim in list(self._claims.values()):
            self._work.keep_alive(claim)
        self._work.take_back_abandoned()

    def _contour(self, claim: Claim) -> None:
        settings, started = self.settings, time.monotonic()
        paths = self.store.spool.images(claim.key)
        series = read_series(paths, settings.node.accept_lossy, claim.is_released)
        if not claim.is_released:
            require_source_count(settings, claim, series)
        read = time.monotonic()
        template = settings.template(claim.template)
        result = self._pipeline.contour(series, template)
        result = replace(result, commissioning=commissioning_status(template, settings))
        contoured = time.monotonic()
        deliveries = [
            self._pack(claim, result, name, paths, settings) for name in claim.destinations
        ]
        summary = {
            "template": result.template,
            "model": result.models,
            "structures": [structure.name for structure in result.drawn],
            "confidence": [f"{s.name}:{s.confidence:.2f}" for s in result.drawn if s.confidence],
            "slices": len(series.frames),
            "localizers": len(series.localizers) or None,
            "read_s": read - started,
            "contour_s": contoured - read,
            "write_s": time.monotonic() - contoured,
            "warnings": "; ".join(result.warnings),
            "notes": "; ".join(result.notes),
        }
        if not self._work.publish(claim, _origin(result, paths), deliveries, summary):
            _log.info("Job %s changed meanwhile, so its result is discarded", claim.job_id)

    def _pack(
        self, claim: Claim, result: StructureSet, name: str, images: list[Path], settings: Settings
    ) -> Delivery:
        """Encoded once, so that every attempt sends the same bytes."""
        destination, spool = settings.destinations.get(name), self.store.spool
        if destination is None:
            reason = UNKNOWN_DESTINATION.format(name)
            return Delivery(destination=name, state=State.FAILED, reason=reason)
        if reason := _off_axial_objection(result, destination):
            return Delivery(destination=name, state=State.HELD, reason=reason)
        result = replace(result, replaces_uid=claim.replaces.get(name, ""))
        encoded = [write_rtstruct(result, destination.dialect)]
        if destination.keys.seg:
            from contour_node.rt.segmentation import write_segmentations  # noqa: PLC0415 - slow

            encoded += write_segmentations(result, destination.dialect)
        files = list(images) if destination.keys.forward_images else []
        files += [spool.add_result(claim.key, each.content) for each in encoded]
        return Delivery(
            destination=name,
            state=State.SENDING,
            rtstruct_uid=encoded[0].uid,
            files=[str(path.relative_to(spool.folder(claim.key))) for path in files],
        )


def _origin(result: StructureSet, paths: list[Path]) -> Origin:
    image = result.series.images[0]
    scanner = " ".join(filter(None, map(image.text, ("ManufacturerModelName", "StationName"))))
    return Origin(
        digest_of(paths),
        {
            s.name: {"made_by": s.made_by, "volume_cc": s.mask.volume_cc, "warnings": s.warnings}
            for s in result.structures
        },
        "".join(f"|{model}" for model in result.models),
        scanner.replace("\0", "") or "an unnamed scanner",
        image.text("FrameOfReferenceUID"),
    )


def _off_axial_objection(result: StructureSet, destination: Destination) -> str:
    setting, volume = destination.keys.non_axial, result.series.volume
    if volume.geometry.is_axial or setting in ("send", volume.modality.lower()):
        return ""
    return (
        "The slices are tilted or not axial, and some planning systems misplace such contours: "
        f"to send them anyway, set non_axial = send in [destination:{destination.name}]."
    )
