"""Plans for stand-in models, in each of the forms that nnU-Net writes."""

from benchmarks.harness import scans
from contour_node.models.catalogue import catalogue

TRAINERS = {
    "total-3mm": "nnUNetTrainer_4000epochs_NoMirroring",
    "total-6mm": "nnUNetTrainer_4000epochs_NoMirroring",
    "total-mr": "nnUNetTrainer_2000epochs_NoMirroring",
    "total": "nnUNetTrainerNoMirroring",
    "head-glands-cavities": "nnUNetTrainer_DASegOrd0_NoMirroring",
}
TISSUES = {"background": 0, "gas": 1, "bone": 2, "soft": 3}


def old_architecture(base, stages):
    return {
        "UNet_class_name": "PlainConvUNet",
        "UNet_base_num_features": base,
        "unet_max_num_features": 320,
        "n_conv_per_stage_encoder": [2] * stages,
        "n_conv_per_stage_decoder": [2] * (stages - 1),
        "num_pool_per_axis": [stages - 1] * 3,
        "pool_op_kernel_sizes": [[1] * 3] + [[2] * 3] * (stages - 1),
        "conv_kernel_sizes": [[3] * 3] * stages,
    }


def new_architecture(base, kernels, strides, blocks=None):
    rank, stages = len(kernels[0]), len(kernels)
    arguments = {
        "n_stages": stages,
        "features_per_stage": [base, 2 * base, 2 * base][:stages],
        "conv_op": f"torch.nn.modules.conv.Conv{rank}d",
        "kernel_sizes": kernels,
        "strides": strides,
        "n_blocks_per_stage" if blocks else "n_conv_per_stage": blocks or [2] * stages,
        "n_conv_per_stage_decoder": [1, 2][: stages - 1],
        "conv_bias": True,
        "norm_op": f"torch.nn.modules.instancenorm.InstanceNorm{rank}d",
        "norm_op_kwargs": {"eps": 1e-5, "affine": True},
        "dropout_op": None,
        "dropout_op_kwargs": None,
        "nonlin": "torch.nn.LeakyReLU",
        "nonlin_kwargs": {"inplace": True},
    }
    network = "ResidualEncoderUNet" if blocks else "PlainConvUNet"
    return {
        "architecture": {
            "network_class_name": f"dynamic_network_architectures.architectures.unet.{network}",
            "arch_kwargs": arguments,
            "_kw_requires_import": ["conv_op", "norm_op", "dropout_op", "nonlin"],
        }
    }


def stand_in(
    folder, architecture, spacing, patch, labels=TISSUES, channel="CT", steps=0, **more
):
    """The arguments of the peers' `stand_ins.build`."""
    resampling = {"is_seg": False, "order": 3, "order_z": 0, "force_separate_z": None}
    config = architecture | {
        "data_identifier": "stand_in",
        "preprocessor_name": "DefaultPreprocessor",
        "patch_size": patch,
        "spacing": spacing,
        "normalization_schemes": [
            "CTNormalization" if channel == "CT" else "ZScoreNormalization"
        ],
        "use_mask_for_norm": [more.get("masked", False)],
        **{
            f"resampling_fn_{x}": "resample_data_or_seg_to_shape"
            for x in ("data", "seg", "probabilities")
        },
        "resampling_fn_data_kwargs": resampling,
        "resampling_fn_seg_kwargs": resampling | {"is_seg": True, "order": 1},
        "resampling_fn_probabilities_kwargs": resampling | {"order": 1},
    }
    transpose, configuration = (
        more.get("transpose", [0, 1, 2]),
        folder.name.rpartition("__")[2],
    )
    seen = {
        "percentile_00_5": -1004,
        "percentile_99_5": 1588,
        "mean": -50.387,
        "std": 503.392,
    }
    plans = {
        "dataset_name": folder.parent.name,
        "plans_name": "nnUNetPlans",
        "image_reader_writer": more.get("reader", "NibabelIOWithReorient"),
        "transpose_forward": transpose,
        "transpose_backward": [transpose.index(axis) for axis in range(3)],
        "label_manager": "LabelManager",
        "foreground_intensity_properties_per_channel": {"0": seen},
        "configurations": {"base": config, configuration: {"inherits_from": "base"}},
    }
    dataset = {
        "channel_names": {"0": channel},
        "labels": labels,
        "file_ending": ".nii.gz",
    }
    training = {"image": scans / "ct-other-sites/pelvis.nii.gz", "steps": steps}
    return {
        "folder": folder,
        "plans": plans,
        "dataset": dataset | more.get("dataset", {}),
        "configuration": configuration,
        "folds": more.get("folds", 1),
        "mirror_axes": more.get("mirror_axes", []),
        "training": steps and training | {"classes": more.get("classes", [1, 2, 3])},
    }


def published_stand_in(home, name, architecture, spacing, patch, steps):
    """Where TotalSegmentator looks for one of its models, and with that model's labels."""
    entry = catalogue()[name]
    results = f"{TRAINERS[entry.group or name]}__nnUNetPlans__{entry.configuration}"
    labels = {
        label: value for value, label in enumerate(["background", *entry.label_names])
    }
    # Unsided classes, or the node would rightly hold the result.
    classes = [
        labels.get(label, n) for n, label in enumerate(("colon", "skull", "liver"), 1)
    ]
    folder = home / "nnunet" / "results" / entry.dataset / results
    return stand_in(
        folder,
        architecture,
        spacing,
        patch,
        labels,
        entry.modality,
        steps,
        classes=classes,
    )
