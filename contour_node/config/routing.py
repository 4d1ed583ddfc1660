"""Reading the `[route:NAME]` sections, and choosing the route that a series takes."""

import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass

from pydicom import Dataset
from pydicom.datadict import dictionary_VR, keyword_dict

from contour_node.config.ini import Section, split_list, suggest
from contour_node.config.sections import RouteKeys, read_keys
from contour_node.core.modality import Modality
from contour_node.dicom.frames import read_frames
from contour_node.dicom.instance import Instance, text_of

_REFORMAT_IMAGE_TYPES = {"REFORMATTED", "MPR", "MIP", "MINIP", "VRT"}
_MIN_AXIAL_COSINE = 0.7  # gantries tilt by 30 degrees at most
_VRS_WITHOUT_TEXT = ("SQ", "OB", "OW")  # sequences and binary data


@dataclass(frozen=True)
class Candidate:
    """A series as routing sees it."""

    called_ae: str
    calling_ae: str
    image: Instance  # not a localizer, unless the series has nothing else


@dataclass(frozen=True)
class Route:
    """Which series to take, what to contour in them, and where to send the result."""

    name: str
    keys: RouteKeys
    patterns: dict[str, list[str]]  # of the `match` lines, by DICOM keyword

    def objection(self, series: Candidate) -> str:
        """Say why this route does not take the series, or nothing if it does.

        The values that `match` lines read are never quoted, as they may name a patient.
        """
        keys = self.keys
        if not _is_allowed(series.called_ae, keys.called_ae):
            return _mismatch("called_ae", series.called_ae, keys.called_ae)
        if not _is_allowed(series.calling_ae, keys.calling_ae):
            return _mismatch("calling_ae", series.calling_ae, keys.calling_ae)

        image = series.image
        modality = image.modality or ""
        if not _is_allowed(modality, keys.modality):
            return _mismatch("modality", modality, keys.modality)
        for keyword, patterns in self.patterns.items():
            if not _matches(image.header, keyword, patterns):
                return f"{keyword} does not match {', '.join(patterns)}"
        if _is_ct_reformat(image) and not keys.reformats:
            return "the series is a CT reformat, which needs reformats = yes"
        return ""


def choose_route(routes: Sequence[Route], series: Candidate) -> Route | str:
    """The first route that takes the series, or the reason for ignoring it."""
    if series.image.is_localizer:
        return "The series is a topogram (localizer)."
    objections = []
    for route in routes:
        objection = route.objection(series)
        if not objection:
            return route
        objections.append(f"{route.name}: {objection}")
    return f"No route matches ({'; '.join(objections)})."


def read_route(section: Section) -> Route | None:
    """Read a route, or return None after noting a mistake in its plain keys."""
    section.allow_prefixes("match")
    patterns = _read_patterns(section)
    keys = read_keys(section, RouteKeys)
    if keys is None:
        return None
    return Route(section.name, keys, patterns)


def _read_patterns(section: Section) -> dict[str, list[str]]:
    """The patterns of the `match.KEYWORD` lines, by the keyword as DICOM spells it."""
    keywords = {keyword.lower(): keyword for keyword in keyword_dict if keyword}
    patterns_by_keyword = {}
    for typed_keyword, value in section.dotted("match").items():
        key = f"match.{typed_keyword}"
        keyword = keywords.get(typed_keyword.lower())
        patterns = split_list(value)
        if keyword is None:
            hint = suggest(typed_keyword, keywords.values())
            section.complain(key, f"not a DICOM keyword; {hint}")
        elif dictionary_VR(keyword).startswith(_VRS_WITHOUT_TEXT):
            section.complain(key, "this is not text; name a keyword that holds text.")
        elif not patterns:
            section.complain(key, "give a pattern such as *HEAD*, or remove the line.")
        else:
            patterns_by_keyword[keyword] = patterns
    return patterns_by_keyword


def _is_allowed(value: str, allowed: Sequence[str]) -> bool:
    """Whether a value is listed, in any letter case. An empty list allows them all."""
    if not allowed:
        return True
    return value.upper() in [item.upper() for item in allowed]


def _mismatch(key: str, value: str, allowed: Sequence[str]) -> str:
    return f"{key} is {value}, not {' or '.join(allowed)}"


def _matches(header: Dataset, keyword: str, patterns: list[str]) -> bool:
    """Whether any pattern matches the whole attribute, or any one of its values."""
    whole_text = text_of(header, keyword).lower()
    texts = [whole_text, *whole_text.split("\\")]
    for pattern in patterns:
        # Only * and ? are wildcards, but fnmatch would take [...] for one too.
        escaped = pattern.lower().replace("[", "[[]")
        if any(fnmatch.fnmatchcase(text, escaped) for text in texts):
            return True
    return False


def _is_ct_reformat(image: Instance) -> bool:
    """Whether a CT image says that it is a reformat, or lies in no scanned plane."""
    if image.modality != Modality.CT:
        return False
    image_type = image.text("ImageType").upper()
    words = image_type.replace("\\", " ").split()
    if _REFORMAT_IMAGE_TYPES.intersection(words):
        return True

    first_frame = read_frames(image)[0]
    row_x, row_y, _, column_x, column_y, _ = first_frame.cosines
    normal_z = row_x * column_y - row_y * column_x  # of their cross product
    return abs(normal_z) < _MIN_AXIAL_COSINE
