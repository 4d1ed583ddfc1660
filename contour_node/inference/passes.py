"""Running models on one volume, where one may look only at a region that another finds."""

from __future__ import annotations

from typing import TYPE_CHECKING

from contour_node.core.box import Box
from contour_node.core.mask import Mask, union
from contour_node.core.volume import Volume
from contour_node.inference.guard import Found, is_known_anatomy
from contour_node.models.installed import Model, Models
from contour_node.models.manifest import Region
from contour_node.structures.cleaning import largest_component

if TYPE_CHECKING:
    from contour_node.inference.engine import Engine


class Passes:
    """Remembers what was found, since a finder may serve several models, and the template too."""

    def __init__(
        self, engine: Engine, models: Models, volume: Volume, body: Mask
    ) -> None:
        self._engine, self._models, self._volume, self._body = (
            engine,
            models,
            volume,
            body,
        )
        self._found: dict[Model, dict[str, Found]] = {}
        self._regions: dict[Region, Box | None] = {}

    def segment(self, model: Model, wanted: set[str]) -> dict[str, Found]:
        """At least the labels whose names, in lower case, are wanted, and the landmarks."""
        if model not in self._found or not wanted <= set(
            map(str.lower, self._found[model])
        ):
            self._found[model] = self._segment(model, wanted)
        return self._found[model]

    def _segment(self, model: Model, wanted: set[str]) -> dict[str, Found]:
        grid, region = self._volume.geometry, model.manifest.region
        if region is None:
            return self._engine.segment(model, self._volume, self._body, wanted)
        if region not in self._regions:
            self._regions[region] = self._find(region)
        if (box := self._regions[region]) is None:
            return dict.fromkeys(model.manifest.label_names, Found(Mask.empty(grid)))
        seen = box if region.crops == "input" else None
        found = self._engine.segment(model, self._volume, self._body, wanted, seen)
        if not model.manifest.nnunet:
            return found
        return {
            name: Found(Mask.of(grid, f.mask.within(box), box))
            for name, f in found.items()
        }

    def _find(self, region: Region) -> Box | None:
        grid, finder = self._volume.geometry, self._models.get(region.model)
        if finder.manifest.nnunet:
            return self._engine.find_region(region, finder, self._volume, self._body)
        wanted = set(map(str.lower, region.labels))
        found = self.segment(finder, wanted)
        parts = union(
            [
                largest_component(f.mask)
                for n, f in found.items()
                if n.lower() in wanted
            ],
            grid,
        )
        if not (parts and is_known_anatomy(finder.manifest, found)):
            return None
        return grid.box_around(parts.corners_lps(region.margin_mm))
