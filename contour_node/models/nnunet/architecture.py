"""Reading how a network is built from a configuration in nnU-Net's plans.json."""

from typing import Any

from contour_node.errors import ContourNodeError
from contour_node.models.instance_norm import EPSILON
from contour_node.models.manifest import Stage
from contour_node.models.nnunet import supported

Json = dict[str, Any]


def architecture_fields(config: Json) -> Json:
    """The fields of a manifest that describe the network."""
    if "architecture" in config:
        network_class = config["architecture"]["network_class_name"]
        arguments = config["architecture"]["arch_kwargs"]
    else:
        network_class = config["UNet_class_name"]
        arguments = _old_arguments(config)

    is_residual = supported.look_up(
        supported.IS_RESIDUAL_BY_NETWORK,
        network_class,
        what="network",
    )
    negative_slope = _negative_slope(arguments)
    return {
        "norm": _norm(arguments),
        "is_residual": is_residual,
        "negative_slope": negative_slope,
        "stages": _stages(arguments, is_residual),
    }


def as_3d(sizes: list[Any]) -> tuple[Any, ...]:
    """Sizes along z, y and x. A 2D network is a 3D one that is one voxel deep."""
    if len(sizes) == 2:
        return (1, *sizes)
    return tuple(sizes)


def _negative_slope(arguments: Json) -> Any:
    usual_slope = supported.look_up(
        supported.SLOPE_BY_ACTIVATION,
        arguments["nonlin"],
        what="activation",
    )
    options = arguments.get("nonlin_kwargs") or {}
    return options.get("negative_slope", usual_slope)


def _norm(arguments: Json) -> str:
    epsilon = arguments["norm_op_kwargs"].get("eps", EPSILON)
    if epsilon != EPSILON:
        raise ContourNodeError(
            f"Normalisation with eps {epsilon} is not supported, only 1e-5."
        )
    return supported.look_up(
        supported.NORM_LAYERS,
        arguments["norm_op"],
        what="normalisation layer",
    )


def _stages(arguments: Json, is_residual: bool) -> list[Stage]:
    depth_key = "n_blocks_per_stage" if is_residual else "n_conv_per_stage"
    # nnU-Net lists the decoder from coarse to fine. The coarsest stage has none.
    decoder_depths = [*reversed(arguments["n_conv_per_stage_decoder"]), 0]
    by_stage = zip(
        arguments["features_per_stage"],
        arguments["strides"],
        arguments["kernel_sizes"],
        arguments[depth_key],
        decoder_depths,
        strict=True,
    )
    return [
        Stage(
            width=width,
            stride=as_3d(stride),
            kernel=as_3d(kernel),
            encoder_depth=encoder_depth,
            decoder_depth=decoder_depth,
        )
        for width, stride, kernel, encoder_depth, decoder_depth in by_stage
    ]


def _old_arguments(config: Json) -> Json:
    """Translate the plans of an nnU-Net before 2.3.1 into the present form."""
    depths = config["n_conv_per_stage_encoder"]
    first_width = config["UNet_base_num_features"]
    max_width = config["unet_max_num_features"]
    doubling_widths = [first_width * 2**stage for stage in range(len(depths))]
    return {
        "features_per_stage": [min(width, max_width) for width in doubling_widths],
        "strides": config["pool_op_kernel_sizes"],
        "kernel_sizes": config["conv_kernel_sizes"],
        "n_conv_per_stage": depths,
        "n_blocks_per_stage": depths,
        "n_conv_per_stage_decoder": config["n_conv_per_stage_decoder"],
        "norm_op": "InstanceNorm3d",
        "norm_op_kwargs": {},
        "nonlin": "LeakyReLU",
    }
