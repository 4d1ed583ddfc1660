"""A first pass over the training data: what is there, and who is kept for validation."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from rich.progress import track

from contour_node.anatomy.body import find_body
from contour_node.core.geometry import Floats
from contour_node.core.mask import Mask
from contour_node.errors import ContourNodeError, HoldError
from contour_node.structures.aliases import Aliases
from contour_node.structures.checks import require_right_side
from contour_node.training.cases import Scan, TrainingCase, spellings
from contour_node.training.dicom_scans import dicom_scans, plain_dicom_scans
from contour_node.training.label_map_scans import label_map_scans
from contour_node.training.nifti_scans import nifti_scans
from contour_node.training.tissues import TISSUES_FILE, read_tissues

VALIDATION_SHARE = 0.2
MIN_DRAWN_SHARE = 0.25
OUTLIER_FACTOR = 3.0


@dataclass(frozen=True)
class Record:
    """What is remembered of a scan. Triples run superior, posterior, left."""

    scan: Scan
    modality: str
    spacing_mm: Floats
    body_mm: Floats
    own_names: dict[str, str]  # by the name for training
    volumes_cc: dict[str, float]
    is_label_map: bool
    is_elsewhere: bool = (
        False  # another part of the body, where no structure is to be found
    )

    def read(self, names: list[str]) -> TrainingCase:
        case = self.scan.read()
        if self.is_elsewhere:
            return replace(
                case, masks=dict.fromkeys(names, Mask.empty(case.volume.geometry))
            )
        return replace(
            case,
            masks={
                n: case.masks[own] for n, own in self.own_names.items() if n in names
            },
        )


@dataclass(frozen=True)
class Survey:
    training: list[Record]
    validation: list[Record]
    structures: list[str]
    problems: list[str]

    def volumes_cc(self, name: str) -> list[float]:
        return [cc for record in self.training if (cc := record.volumes_cc.get(name))]

    def report(self) -> Iterator[str]:
        records = self.training + self.validation
        for role, own in (("Training", self.training), ("Validation", self.validation)):
            patients, blank = (
                {r.scan.patient for r in own},
                sum(not any(r.volumes_cc.values()) for r in own),
            )
            yield f"{role}: {len(own)} scans of {len(patients)} patients, {blank} blank"
        for axis, mm in zip(
            "zyx", np.transpose([r.spacing_mm for r in records]), strict=True
        ):
            yield f"Spacing in {axis}: {mm.min():.2f} to {mm.max():.2f} mm"
        for name in sorted({name for record in records for name in record.own_names}):
            counts = Counter(
                r.own_names[name] for r in records if r.volumes_cc.get(name)
            )
            spelt = ", ".join(f"{own} ({count})" for own, count in counts.most_common())
            yield f"{'Train' if name in self.structures else 'Leave'} {name}: {spelt}"
        for name in self.structures:
            usual = np.median(self.volumes_cc(name))
            for record in records:
                if (cc := record.volumes_cc.get(name)) and abs(
                    np.log(cc / usual)
                ) > np.log(OUTLIER_FACTOR):
                    yield f"Outlier: {name} of {record.scan.patient} is {cc / usual:.1f} x usual"
        yield from (f"Not used: {problem}" for problem in self.problems)


def survey(
    folder: Path, aliases: Aliases, structures: list[str], elsewhere: Path | None
) -> Survey:
    problems: list[str] = []

    tissues = (
        read_tissues(folder / TISSUES_FILE)
        if (folder / TISSUES_FILE).exists()
        else None
    )

    def records_in(part: Path) -> list[Record]:
        scans = label_map_scans(part, tissues) if tissues else []
        scans += nifti_scans(part) or dicom_scans(part, problems)
        return _records(scans, aliases, problems)

    if (folder / "train").is_dir() and (folder / "validation").is_dir():
        training, validation = (
            records_in(folder / "train"),
            records_in(folder / "validation"),
        )
    else:
        training, validation = _split(records_in(folder))
    if shared := {r.scan.patient for r in training} & {
        r.scan.patient for r in validation
    }:
        raise ContourNodeError(
            f"{', '.join(sorted(shared))}: in both train and validation."
        )
    if not (training and validation):
        raise ContourNodeError(
            "\n".join([f"{folder} has fewer than two contoured patients.", *problems])
        )
    chosen = _chosen_structures(training, list(map(aliases.name_for, structures)))
    if elsewhere:
        others = _records(
            nifti_scans(elsewhere) or plain_dicom_scans(elsewhere), aliases, problems
        )
        absent = dict.fromkeys(chosen, 0.0)
        training += [
            replace(r, own_names={}, volumes_cc=absent, is_elsewhere=True)
            for r in others
        ]
    if len({record.modality for record in training + validation}) > 1:
        raise ContourNodeError("The scans mix CT and MR; a model is for one of them.")
    return Survey(training, validation, chosen, problems)


def _records(scans: list[Scan], aliases: Aliases, problems: list[str]) -> list[Record]:
    records = []
    for scan in track(scans, "Reading", transient=True):
        try:
            records.append(_record(scan, aliases, problems))
        except ContourNodeError as error:
            problems.append(f"{scan.patient}: {error}")
    return records


def _record(scan: Scan, aliases: Aliases, problems: list[str]) -> Record:
    case = scan.read()
    if not (body := find_body(case.volume)):
        raise HoldError("No patient was found in the images.")
    own_names = spellings(case, aliases)
    for own in case.masks.keys() - own_names.values():
        problems.append(
            f"{scan.patient}: {own}, as another structure is {aliases.name_for(own)} too."
        )
    masks = {name: case.masks[own] for name, own in own_names.items()}
    for name in masks:
        try:
            require_right_side(name, masks, body)
        except HoldError as error:
            problems.append(f"{scan.patient}: {error}")
            del own_names[name]
    grid = body.geometry.crop(body.box)
    volumes_cc = {name: masks[name].volume_cc for name in own_names}
    body_mm = np.ptp(grid.corners_lps(0.5), axis=0)[::-1]
    spacing_mm, is_label_map = grid.upright_spacing_mm, case.label_map is not None
    return Record(
        scan,
        case.volume.modality,
        spacing_mm,
        body_mm,
        own_names,
        volumes_cc,
        is_label_map,
    )


def _split(records: list[Record]) -> tuple[list[Record], list[Record]]:
    """By patient, in an order that does not depend on the files' names."""
    patients = sorted(
        {r.scan.patient for r in records},
        key=lambda p: hashlib.sha256(p.encode()).digest(),
    )
    kept = patients[: max(1, round(VALIDATION_SHARE * len(patients)))]
    return [r for r in records if r.scan.patient not in kept], [
        r for r in records if r.scan.patient in kept
    ]


def _chosen_structures(training: list[Record], asked: list[str]) -> list[str]:
    counts = Counter(
        name for record in training for name, cc in record.volumes_cc.items() if cc
    )
    if unknown := set(asked) - set(counts):
        raise ContourNodeError(
            f"No training patient has {', '.join(unknown)}; they have {', '.join(counts)}."
        )
    common = [
        n
        for n, count in counts.items()
        if count >= MIN_DRAWN_SHARE * len(training) and n != "Body"
    ]
    if not (asked or common):
        raise ContourNodeError(
            "No structure is drawn in a quarter of the patients: give --structure."
        )
    return sorted(set(asked or common))
