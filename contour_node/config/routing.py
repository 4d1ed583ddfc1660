"""Which route a series takes."""

import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass

from pydicom import Dataset
from pydicom.datadict import dictionary_VR, keyword_dict

from contour_node.config.ini import Section, split_list, suggest
from contour_node.config.sections import RouteKeys, read_keys
from contour_node.dicom.instance import Instance, text_of

_REFORMAT_TYPES = {"REFORMATTED", "MPR", "MIP", "MINIP", "VRT"}
_MIN_AXIAL_COSINE = 0.7  # gantries tilt by 30 degrees at most


@dataclass(frozen=True)
class Candidate:
    """A series as routing sees it."""

    called_ae: str
    calling_ae: str
    image: Instance  # not a localizer, unless the series has nothing else


@dataclass(frozen=True)
class Route:
    name: str
    keys: RouteKeys
    patterns: dict[str, list[str]]  # by DICOM keyword

    def objection(self, series: Candidate) -> str:
        """Why this route does not take the series; empty if it does. Headers are not quoted."""
        for key, value in (
            ("called_ae", series.called_ae),
            ("calling_ae", series.calling_ae),
            ("modality", series.image.modality or ""),
        ):
            wanted = getattr(self.keys, key)
            if wanted and value.upper() not in map(str.upper, wanted):
                return f"{key} is {value}, not {' or '.join(wanted)}"
        for keyword, patterns in self.patterns.items():
            if not _matches(series.image.header, keyword, patterns):
                return f"{keyword} does not match {', '.join(patterns)}"
        if _is_ct_reformat(series.image) and not self.keys.reformats:
            return "the series is a CT reformat, which needs reformats = yes"
        return ""


def choose_route(routes: Sequence[Route], series: Candidate) -> Route | str:
    """The first route that takes the series, or the reason for ignoring it."""
    if series.image.is_localizer:
        return "The series is a topogram (localizer)."
    objections = []
    for route in routes:
        if not (objection := route.objection(series)):
            return route
        objections.append(f"{route.name}: {objection}")
    return f"No route matches ({'; '.join(objections)})."


def read_route(section: Section) -> Route | None:
    section.allow_prefixes("match")
    keywords = {keyword.lower(): keyword for keyword in keyword_dict if keyword}
    patterns = {}
    for typed, value in section.dotted("match").items():
        keyword = keywords.get(typed.lower())
        if keyword is None:
            hint = suggest(typed, keywords.values())
            section.complain(f"match.{typed}", f"not a DICOM keyword; {hint}")
        elif dictionary_VR(keyword)[:2] in ("SQ", "OB", "OW"):
            section.complain(
                f"match.{typed}", "this is not text; name a keyword that holds text."
            )
        elif not split_list(value):
            section.complain(
                f"match.{typed}", "give a pattern such as *HEAD*, or remove the line."
            )
        else:
            patterns[keyword] = split_list(value)
    keys = read_keys(section, RouteKeys)
    return Route(section.name, keys, patterns) if keys else None


def _matches(header: Dataset, keyword: str, patterns: list[str]) -> bool:
    text = text_of(header, keyword).lower()
    return any(
        fnmatch.fnmatchcase(value, pattern.lower().replace("[", "[[]"))
        for pattern in patterns
        for value in (text, *text.split("\\"))
    )


def _is_ct_reformat(image: Instance) -> bool:
    if image.modality != "CT":
        return False
    if _REFORMAT_TYPES & set(
        image.text("ImageType").upper().replace("\\", " ").split()
    ):
        return True
    x_l, x_p, _, y_l, y_p, _ = image.frames()[0].cosines
    return abs(x_l * y_p - x_p * y_l) < _MIN_AXIAL_COSINE
