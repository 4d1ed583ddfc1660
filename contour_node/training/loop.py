"""The optimisation itself. A step depends only on its number, so a run resumes exactly."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from contour_node.errors import ContourNodeError
from contour_node.inference.device import has_fast_bfloat16
from contour_node.models.manifest import Manifest
from contour_node.models.network import UNet, input_channels
from contour_node.training.patches import PatchSampler

BATCH = 3
LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.05
WARM_UP_STEPS = 50
CHECKPOINT_STEPS = 100
# Three patches give noisy statistics, so the last steps train with those that inference will use.
FROZEN_NORM_SHARE = 0.15


def masked_loss(logits: Tensor, targets: Tensor, drawn: Tensor) -> Tensor:
    """Dice plus cross-entropy, over the (patch, label) pairs in which the label was drawn.

    With squares in Dice's denominator, a voxel that people disagree on keeps a middling
    probability. Plain Dice drives each to 0 or 1.
    """
    logits, targets = logits.flatten(2), targets.flatten(2)
    entropy = binary_cross_entropy_with_logits(logits, targets, reduction="none").mean(
        2
    )
    probabilities = logits.sigmoid()
    overlap, found, wanted = (
        (torch.linalg.vecdot(a, b) * drawn).sum(0)
        for a, b in (
            (probabilities, targets),
            (probabilities, probabilities),
            (targets, targets),
        )
    )
    in_view = wanted > 0
    dice_loss = (1 - (2 * overlap + 1) / (found + wanted + 1)) * in_view
    mean_entropy = (entropy * drawn).sum() / drawn.sum().clamp(min=1)
    loss: Tensor = dice_loss.sum() / in_view.sum().clamp(min=1) + 10 * mean_entropy
    return loss


def training_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, has_fast_bfloat16(device))


class Trainer:
    """Takes up from `checkpoint` where that exists."""

    def __init__(
        self,
        manifest: Manifest,
        steps: int,
        seed: int,
        device: torch.device,
        checkpoint: Path,
    ) -> None:
        torch.manual_seed(seed)
        self.network = UNet(manifest).to(device)
        self.losses: list[float] = []
        self._manifest, self._steps, self._seed = manifest, steps, seed
        self._device, self._checkpoint = device, checkpoint
        self._run = {
            "manifest": manifest.model_dump_json(),
            "steps": steps,
            "seed": seed,
        }
        parameters = dict(self.network.named_parameters())
        nn.init.constant_(
            parameters["head.bias"], -5
        )  # nearly every voxel is background
        # Muon takes matrices, so it gets flat views of the inner kernels; AdamW gets the rest.
        self._kernels = [p for p in parameters.values() if p.ndim == 5][1:-1]
        self._matrices = [_as_matrix(kernel.detach()) for kernel in self._kernels]
        others = [
            p for p in parameters.values() if all(p is not k for k in self._kernels)
        ]
        self._optimisers = [
            torch.optim.Muon(
                self._matrices,
                weight_decay=WEIGHT_DECAY,
                adjust_lr_fn="match_rms_adamw",
            ),
            torch.optim.AdamW(others, weight_decay=0),
        ]
        if checkpoint.exists():
            self._resume()

    @property
    def step(self) -> int:
        return len(self.losses)

    def start_from(self, network: UNet, manifest: Manifest) -> None:
        """Another model's weights; of its head, those of the labels that this one has too."""
        if (manifest.stages, manifest.windows) != (
            self._manifest.stages,
            self._manifest.windows,
        ):
            raise ContourNodeError(
                f"{manifest.name} has another network than this data needs."
            )
        ours, theirs = self.network.state_dict(), network.state_dict()
        for key in ("head.weight", "head.bias"):
            rows = dict(
                zip(manifest.label_names, theirs[key].to(self._device), strict=True)
            )
            fresh = zip(self._manifest.label_names, ours[key], strict=True)
            theirs[key] = torch.stack([rows.get(name, row) for name, row in fresh])
        self.network.load_state_dict(theirs)

    def run(self, sampler: PatchSampler) -> Iterator[float]:
        """Yields each step's loss."""
        while self.step < self._steps:
            self.losses.append(self._take_step(sampler))
            if self.step % CHECKPOINT_STEPS == 0 or self.step == self._steps:
                self.save()
            yield self.losses[-1]

    def weights(self) -> dict[str, Tensor]:
        """Kernels in half precision, which halves the file."""
        state = self.network.state_dict()
        return {
            name: each.half() if each.ndim == 5 else each
            for name, each in state.items()
        }

    def save(self) -> None:
        state = {
            "run": self._run,
            "losses": self.losses,
            "network": self.network.state_dict(),
            "optimisers": [optimiser.state_dict() for optimiser in self._optimisers],
        }
        partial = self._checkpoint.with_suffix(".partial")
        torch.save(state, partial)
        partial.replace(self._checkpoint)

    def _resume(self) -> None:
        state = torch.load(
            self._checkpoint, map_location=self._device, weights_only=True
        )
        if state["run"] != self._run:
            raise ContourNodeError(
                f"{self._checkpoint} belongs to a run with other data or options. "
                "Repeat that command, or delete its folder to start again."
            )
        self.losses = state["losses"]
        self.network.load_state_dict(state["network"])
        for optimiser, saved in zip(self._optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)

    def _take_step(self, sampler: PatchSampler) -> float:
        remaining = 1 - self.step / self._steps
        batch = sampler.batch(BATCH, np.random.default_rng([self._seed, self.step]))
        images, targets, drawn = (tensor.to(self._device) for tensor in batch)
        self.network.train(remaining > FROZEN_NORM_SHARE)
        with training_precision(self._device):
            logits = self.network(input_channels(images, self._manifest))
        loss = masked_loss(logits.float().contiguous(), targets, drawn)
        self.network.zero_grad()
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(
            self.network.parameters(), 2.0, error_if_nonfinite=True
        )
        for matrix, kernel in zip(self._matrices, self._kernels, strict=True):
            matrix.grad = None if kernel.grad is None else _as_matrix(kernel.grad)
        rate = LEARNING_RATE * min((self.step + 1) / WARM_UP_STEPS, 1, remaining / 0.8)
        for optimiser in self._optimisers:
            optimiser.param_groups[0]["lr"] = rate
            optimiser.step()
        return loss.item()


def _as_matrix(kernel: Tensor) -> Tensor:
    return kernel.movedim(1, -1).view(len(kernel), -1)
