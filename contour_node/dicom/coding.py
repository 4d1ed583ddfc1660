"""The codes that say which organ a structure is, and on which side it lies."""

from typing import NamedTuple

from pydicom import Dataset

from contour_node.dicom.datasets import dataset
from contour_node.dicom.dialect import CodeScheme
from contour_node.structures.names import Side, side_of
from contour_node.structures.nomenclature import Term
from contour_node.structures.structure_set import Structure

_FMA_VERSION = "3.2"


class SideCode(NamedTuple):
    """A side of the body in SNOMED CT."""

    value: str
    meaning: str


SIDE_CODES = {
    "L": SideCode(value="7771000", meaning="Left"),
    "R": SideCode(value="24028007", meaning="Right"),
}


def identification_code(structure: Structure, scheme: CodeScheme) -> Dataset | None:
    """The item of an RT ROI Identification Code Sequence, if the scheme has a code."""
    term = structure.term
    side = side_of(structure.name)
    if scheme == "fma" and term.fma:
        return _fma_code(term, side)
    if scheme == "sct" and term.sct:
        return _snomed_code(term, side)
    return None


def _fma_code(term: Term, side: Side | None) -> Dataset:
    """Code an organ in the Foundational Model of Anatomy, whose codes hold the side."""
    meaning = term.meaning
    if side:
        side_word = SIDE_CODES[side].meaning
        meaning = f"{side_word} {meaning.lower()}"
    code = _code(value=term.fma, scheme="FMA", meaning=meaning)
    code.CodingSchemeVersion = _FMA_VERSION
    return code


def _snomed_code(term: Term, side: Side | None) -> Dataset:
    """Code an organ in SNOMED CT, where the side is a second code within the first."""
    code = _code(value=term.sct, scheme="SCT", meaning=term.meaning)
    if side:
        side_code = SIDE_CODES[side]
        modifier = _code(value=side_code.value, scheme="SCT", meaning=side_code.meaning)
        code.SegmentedPropertyTypeModifierCodeSequence = [modifier]
    return code


def _code(value: str, scheme: str, meaning: str) -> Dataset:
    return dataset(
        CodeValue=value,
        CodingSchemeDesignator=scheme,
        CodeMeaning=meaning,
    )
