"""The role that contours. Its models stay loaded between jobs."""

import logging
import time

from contour_node.config.settings import Settings
from contour_node.contouring import ContourResult, contour_scan
from contour_node.dicom.content import digest_of_series
from contour_node.dicom.instance import filed_text
from contour_node.dicom.rtstruct_writer import beyond_ihe_ro
from contour_node.dicom.series import Series, read_series
from contour_node.errors import ContourNodeError, HoldError
from contour_node.memory import return_freed_memory
from contour_node.network.dimse.counting import require_source_count
from contour_node.pipeline import Pipeline
from contour_node.qa.constancy import check_constancy
from contour_node.qa.feedback import review_next
from contour_node.service.packing import pack
from contour_node.service.role import HEARTBEAT_SECONDS, Role
from contour_node.store.spool import is_intact
from contour_node.store.store import Store
from contour_node.workflow.completeness import missing_files
from contour_node.workflow.work import Claim, Origin, Work

_FIRST_CONSTANCY_SECONDS = (
    1800  # a restart is when things change, but first comes the backlog
)
_log = logging.getLogger(__name__)


class Worker(Role):
    def __init__(self, settings: Settings, store: Store, owner: str) -> None:
        super().__init__(settings, store)
        self._work, self._owner = Work(store, owner), owner
        self._constancy_due = store.clock.steady() + _FIRST_CONSTANCY_SECONDS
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
            self._work.fail(
                claim, f"Contouring failed with {type(error).__name__}: {error}."
            )
        finally:
            del self._claims[id(claim)]
            return_freed_memory()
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
        if not hours or self.store.clock.steady() < self._constancy_due:
            return False
        self._constancy_due = self.store.clock.steady() + hours * 3600
        check_constancy(self.settings, self.store, self._pipeline, self._owner)
        return True

    def _tend_leases(self) -> None:
        for claim in list(self._claims.values()):
            self._work.keep_alive(claim)
        self._work.take_back_abandoned()

    def _contour(self, claim: Claim) -> None:
        settings, started = self.settings, time.monotonic()
        series = _read_whole_series(claim, settings)
        digest = digest_of_series(series, settings.routing_keywords)
        read = time.monotonic()
        template = settings.template(claim.template)
        result = contour_scan(series, template, settings, self._pipeline, claim.doubts)
        drawn = result.structure_set.drawn
        contoured = time.monotonic()
        deliveries = pack(result, claim, settings, self.store.spool)
        summary = {
            "template": result.structure_set.template,
            "model": result.structure_set.models,
            "structures": [structure.name for structure in drawn],
            "confidence": [
                f"{s.name}:{s.confidence:.2f}" for s in drawn if s.confidence
            ],
            "slices": len(series.frames),
            "localizers": len(series.localizers) or None,
            "read_s": read - started,
            "contour_s": contoured - read,
            "write_s": time.monotonic() - contoured,
            "warnings": "; ".join(result.warnings),
            "notes": "; ".join(beyond_ihe_ro(series)),
        }
        origin = _origin(result, digest, settings.routing_keywords)
        if not self._work.publish(claim, origin, deliveries, summary):
            _log.info(
                "Job %s changed meanwhile, so its result is discarded", claim.job_id
            )


def _read_whole_series(claim: Claim, settings: Settings) -> Series:
    if missing := missing_files(claim.images):
        raise HoldError(missing)
    if damaged := sum(not is_intact(path) for path in claim.images):
        raise HoldError(
            f"{damaged} of the images have changed on disk: send the series again."
        )
    series = read_series(claim.images, settings.node.accept_lossy, claim.is_released)
    if not claim.is_released:
        require_source_count(settings, claim, series)
    return series


def _origin(
    result: ContourResult, content_digest: str, routing_keywords: list[str]
) -> Origin:
    header = result.series.images[0].header
    names = [
        filed_text(header, keyword)
        for keyword in ("ManufacturerModelName", "StationName")
    ]
    return Origin(
        content_digest=content_digest,
        patient_id=filed_text(header, "PatientID"),
        routing_keywords=routing_keywords,
        structures={
            s.name: {
                "made_by": s.made_by,
                "volume_cc": s.mask.volume_cc,
                "warnings": s.warnings,
            }
            for s in result.structure_set.structures
        },
        models="".join(f"|{model}" for model in result.structure_set.models),
        scanner=" ".join(filter(None, names)) or "an unnamed scanner",
        frame_of_reference_uid=filed_text(header, "FrameOfReferenceUID"),
    )
