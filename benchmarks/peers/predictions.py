"""The peers' label maps at model resolution, in the order of the network's axes."""

from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from totalsegmentator import nnunet as their_pipeline
from totalsegmentator.python_api import totalsegmentator


def nnunet(results, image, output):
    predictor = nnUNetPredictor(device=torch.device("cpu"), allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(results, None)
    config = predictor.configuration_manager
    data, *_ = config.preprocessor_class(verbose=False).run_case(
        [image], None, predictor.plans_manager, config, predictor.dataset_json
    )
    logits = predictor.predict_logits_from_preprocessed_data(torch.from_numpy(data))
    classes = predictor.label_manager.convert_logits_to_segmentation(logits)
    np.savez_compressed(output, classes=np.asarray(classes, dtype=np.uint8))


def total_segmentator(image, task, fast, output):
    step, maps = their_pipeline.remove_auxiliary_labels, []

    def keep(label_map, *rest):
        """This step is handed the label map just before it goes back to the image grid."""
        maps.append(np.asarray(label_map.dataobj, dtype=np.uint8).T)
        return step(label_map, *rest)

    with patch.object(their_pipeline, step.__name__, keep):
        totalsegmentator(
            Path(image), task=task, fast=fast, ml=True, device="cpu", quiet=True
        )
    np.savez_compressed(output, classes=maps[-1])
