"""Turning nnU-Net v2's plans.json and dataset.json into a manifest.

Class names in plans are looked up in the tables here, never imported.
"""

import re
from dataclasses import dataclass
from typing import Any, Literal

from contour_node.core.modality import Modality
from contour_node.core.orientation import is_orientation
from contour_node.errors import ContourNodeError
from contour_node.models.catalogue import Profile
from contour_node.models.manifest import Label, Manifest, NnUNetRecipe, Stage, Window
from contour_node.structures.aliases import usable_names

Json = dict[str, Any]

_IS_RESIDUAL = {"PlainConvUNet": False, "ResidualEncoderUNet": True}
_NEGATIVE_SLOPE = {"LeakyReLU": 0.01, "ReLU": 0.0}
_NORMS = {"InstanceNorm3d": "instance", "InstanceNorm2d": "instance"}
_NORMALISATIONS = {
    "CTNormalization": "window",
    "ZScoreNormalization": "z-score",
    "NoNormalization": "none",
    "RescaleTo01Normalization": "0 to 1",
}
_ZOOM: dict[Profile, Literal["none", "linear", "cubic"]] = {
    "nnunet": "none",
    "totalsegmentator": "linear",
    "cads": "cubic",
}
_REORIENTING_READERS = ("NibabelIOWithReorient", "SimpleITKIOWithReorient")
# TotalSegmentator's tasks total and total_mr, at every resolution.
_WIDE_STEP_DATASETS = re.compile(r"Dataset(29[1-578]|83[1-7]|85[0-3])_")
_MR_CHANNEL = re.compile(r"mr|t[12]|flair|adc|dwi|dixon")
_MIN_MAX_SPACING_MM = 10.0


@dataclass(frozen=True)
class ImportOptions:
    name: str
    profile: Profile = "nnunet"
    orientation: str | None = None
    modality: Modality | None = None


def manifest_from(
    plans: Json,
    dataset: Json,
    configuration: str,
    mirror_axes: tuple[int, ...],
    options: ImportOptions,
) -> Manifest:
    config = _resolved(plans, configuration)
    _require_runnable(config, dataset)
    is_2d = len(config["patch_size"]) == 2
    labels, outputs, region_classes = _labels(dataset)
    resampling = config["resampling_fn_data_kwargs"]
    recipe = NnUNetRecipe(
        orientation=_orientation(plans, options),
        transpose=plans["transpose_forward"],
        zoom=_ZOOM[options.profile],
        normalisation=_normalisation(plans, config),
        order=resampling.get("order", 3),
        order_z=resampling.get("order_z", 0),
        separate_z=resampling.get("force_separate_z", False),
        is_2d=is_2d,
        outputs=outputs,
        region_classes=region_classes,
    )
    is_wide = options.profile == "totalsegmentator" and _WIDE_STEP_DATASETS.match(
        plans["dataset_name"]
    )
    return Manifest(
        name=options.name,
        version="1",
        modality=options.modality or modality_of(dataset),
        labels=labels,
        max_spacing_mm=(max(_MIN_MAX_SPACING_MM, 2 * max(config["spacing"])),) * 3,
        spacing_mm=_triple(config["spacing"]),
        nnunet=recipe,
        patch=_triple(config["patch_size"]),
        tile_step=0.8 if is_wide else 0.5,
        mirror_axes=tuple(a + is_2d for a in mirror_axes)
        if options.profile == "nnunet"
        else (),
        **_architecture(config),
    )


def _known(table: dict[str, Any], dotted_name: str, what: str) -> Any:
    name = str(dotted_name).rpartition(".")[2]
    if name not in table:
        raise ContourNodeError(
            f"The {what} {name} is not supported, only {', '.join(table)}."
        )
    return table[name]


def _triple(values: list[Any]) -> tuple[Any, ...]:
    """A 2D network is a 3D one that is one voxel deep."""
    return (*[1] * (3 - len(values)), *values)


def _resolved(plans: Json, name: str) -> Json:
    config: Json = {}
    for _ in plans["configurations"]:
        own: Json = plans["configurations"][name]
        config = own | config
        if not (name := own.get("inherits_from", "")):
            return config
    raise ContourNodeError(
        "The configurations in plans.json inherit from each other in a circle."
    )


def _channels(dataset: Json) -> list[str]:
    return list((dataset.get("channel_names") or dataset["modality"]).values())


def _require_runnable(config: Json, dataset: Json) -> None:
    if previous := config.get("previous_stage"):
        raise ContourNodeError(
            f"This is a cascade, which is not supported: import {previous} alone."
        )
    if len(channels := _channels(dataset)) != 1:
        raise ContourNodeError(
            f"The model has several input channels ({', '.join(channels)}); only one is supported."
        )
    _known({"DefaultPreprocessor": None}, config["preprocessor_name"], "preprocessor")
    _known(
        {"resample_data_or_seg_to_shape": None},
        config["resampling_fn_data"],
        "resampler",
    )


def _orientation(plans: Json, options: ImportOptions) -> str:
    given, reader = (options.orientation or "").upper(), plans["image_reader_writer"]
    if options.profile != "nnunet" or reader in _REORIENTING_READERS:
        if given not in ("", "RAS"):
            raise ContourNodeError(
                f"This model is always run in RAS, not {given}: drop --orientation."
            )
        return "RAS"
    if not is_orientation(given):
        raise ContourNodeError(
            f"The model reads images with {reader}, which does not record their orientation, and a "
            "guess could swap left and right. Give --orientation, such as LPS or RAS: what "
            "nibabel.aff2axcodes says of the training images."
        )
    return given


def modality_of(dataset: Json) -> Modality:
    channel = _channels(dataset)[0]
    if _MR_CHANNEL.search(channel.lower()):
        return Modality.MR
    if re.match(r"(cb)?ct", channel.lower()):
        return Modality.CT
    raise ContourNodeError(
        f"The input channel is called {channel!r}: give --modality CT or MR."
    )


def _normalisation(plans: Json, config: Json) -> Any:
    scheme = _known(
        _NORMALISATIONS, config["normalization_schemes"][0], "normalisation"
    )
    if scheme != "window":
        return (
            "masked z-score"
            if scheme == "z-score" and config["use_mask_for_norm"][0]
            else scheme
        )
    key = "foreground_intensity_properties"
    seen = (plans.get(f"{key}_per_channel") or plans[f"{key}_by_modality"])["0"]
    low, high = seen["percentile_00_5"], seen["percentile_99_5"]
    return Window(low=low, high=high, mean=seen["mean"], std=max(seen["std"], 1e-8))


def classes_by_name(dataset: Json) -> dict[str, tuple[int, ...]]:
    classes = {
        name: tuple(map(int, value if isinstance(value, list) else [value]))
        for name, value in dataset["labels"].items()
    }
    return {
        name: values
        for name, values in classes.items()
        if values != (0,) and name != "ignore"
    }


def _labels(dataset: Json) -> tuple[tuple[Label, ...], int, tuple[int, ...]]:
    """The labels, the number of network outputs, and the class of each output if it is a region."""
    drawn = classes_by_name(dataset)
    labels = tuple(
        Label(name=ours, published_name=theirs, classes=drawn[theirs])
        for ours, theirs in zip(usable_names(drawn), drawn, strict=True)
    )
    if any(len(values) > 1 for values in drawn.values()):
        return labels, len(drawn), tuple(dataset["regions_class_order"])
    return labels, len(set(drawn.values())) + 1, ()


def _architecture(config: Json) -> Json:
    if "architecture" in config:
        kind, given = (
            config["architecture"][key] for key in ("network_class_name", "arch_kwargs")
        )
    else:
        kind, given = config["UNet_class_name"], _old_arguments(config)
    is_residual = _known(_IS_RESIDUAL, kind, "network")
    slope = _known(_NEGATIVE_SLOPE, given["nonlin"], "activation")
    if (eps := given["norm_op_kwargs"].get("eps", 1e-5)) != 1e-5:
        raise ContourNodeError(
            f"Normalisation with eps {eps} is not supported, only 1e-5."
        )
    columns = (
        given["features_per_stage"],
        given["strides"],
        given["kernel_sizes"],
        given["n_blocks_per_stage" if is_residual else "n_conv_per_stage"],
        [*reversed(given["n_conv_per_stage_decoder"]), 0],
    )
    return {
        "norm": _known(_NORMS, given["norm_op"], "normalisation layer"),
        "is_residual": is_residual,
        "negative_slope": (given.get("nonlin_kwargs") or {}).get(
            "negative_slope", slope
        ),
        "stages": [
            Stage(
                width=w,
                stride=_triple(s),
                kernel=_triple(k),
                encoder_depth=e,
                decoder_depth=d,
            )
            for w, s, k, e, d in zip(*columns, strict=True)
        ],
    }


def _old_arguments(config: Json) -> Json:
    """Plans from before nnU-Net 2.3.1."""
    depths = config["n_conv_per_stage_encoder"]
    base, most = config["UNet_base_num_features"], config["unet_max_num_features"]
    return {
        "features_per_stage": [
            min(base * 2**stage, most) for stage in range(len(depths))
        ],
        "strides": config["pool_op_kernel_sizes"],
        "kernel_sizes": config["conv_kernel_sizes"],
        "n_conv_per_stage": depths,
        "n_blocks_per_stage": depths,
        "n_conv_per_stage_decoder": config["n_conv_per_stage_decoder"],
        "norm_op": "InstanceNorm3d",
        "norm_op_kwargs": {},
        "nonlin": "LeakyReLU",
    }
