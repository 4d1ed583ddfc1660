"""The optimisation itself.

A step's patches and learning rate depend only on its number, so a run resumes exactly.
"""

from collections.abc import Iterator
from io import BytesIO
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from contour_node.errors import ContourNodeError
from contour_node.files import replace_file
from contour_node.inference.device import has_fast_bfloat16
from contour_node.models.manifest import Manifest
from contour_node.models.network import UNet, input_channels
from contour_node.training.loss import masked_loss
from contour_node.training.patches import PatchSampler

BATCH_SIZE = 3
LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.05
MAX_GRADIENT_NORM = 2.0
WARM_UP_STEPS = 50
CHECKPOINT_STEPS = 100
# Over this last share of the steps, the learning rate falls to zero.
DECAY_SHARE = 0.8
# Three patches give noisy statistics for batch normalisation, so this last share of the
# steps trains with the statistics that inference will use.
FROZEN_NORM_SHARE = 0.15

_INITIAL_LOGIT = -5  # nearly every voxel is background
_KERNEL_DIMENSIONS = 5  # outputs, inputs, z, y, x


def training_precision(device: torch.device) -> torch.autocast:
    """Compute in bfloat16 where the device is fast at that."""
    is_fast = has_fast_bfloat16(device)
    return torch.autocast(device.type, torch.bfloat16, enabled=is_fast)


class Trainer:
    """Trains one network. If the checkpoint exists, it goes on from there."""

    def __init__(
        self,
        manifest: Manifest,
        steps: int,
        seed: int,
        device: torch.device,
        checkpoint: Path,
    ) -> None:
        self.manifest = manifest
        self.steps = steps
        self.losses: list[float] = []
        self._seed = seed
        self._device = device
        self._checkpoint = checkpoint

        torch.manual_seed(seed)
        self.network = UNet(manifest).to(device)
        head_bias = self.network.get_parameter("head.bias")
        nn.init.constant_(head_bias, _INITIAL_LOGIT)
        self._optimisers = _Optimisers(self.network)

        if checkpoint.exists():
            self._resume()

    @property
    def steps_done(self) -> int:
        return len(self.losses)

    def start_from(self, network: UNet, manifest: Manifest) -> None:
        """Begin with another model's weights.

        Of its head, only the outputs for labels that both models have are taken.
        """
        has_same_stages = manifest.stages == self.manifest.stages
        has_same_windows = manifest.windows == self.manifest.windows
        if not (has_same_stages and has_same_windows):
            raise ContourNodeError(
                f"{manifest.name} has another network than this data needs."
            )

        ours = self.network.state_dict()
        theirs = network.state_dict()
        for key in ("head.weight", "head.bias"):
            head = ours[key].clone()
            for our_row, name in enumerate(self.manifest.label_names):
                if name in manifest.label_names:
                    their_row = manifest.label_names.index(name)
                    head[our_row] = theirs[key][their_row]
            theirs[key] = head
        self.network.load_state_dict(theirs)

    def run(self, sampler: PatchSampler) -> Iterator[float]:
        """Take the remaining steps, and yield the loss of each."""
        while self.steps_done < self.steps:
            loss = self._take_step(sampler)
            self.losses.append(loss)
            is_last = self.steps_done == self.steps
            if is_last or self.steps_done % CHECKPOINT_STEPS == 0:
                self.save()
            yield loss

    def weights(self) -> dict[str, Tensor]:
        """Return the weights with kernels in half precision, which halves the file."""
        weights = {}
        for name, tensor in self.network.state_dict().items():
            weights[name] = tensor.half() if _is_kernel(tensor) else tensor
        return weights

    def save(self) -> None:
        state = {
            "run": self._identity(),
            "losses": self.losses,
            "network": self.network.state_dict(),
            "optimisers": self._optimisers.states(),
        }
        content = BytesIO()
        torch.save(state, content)
        replace_file(self._checkpoint, [content.getbuffer()])

    def _identity(self) -> dict[str, object]:
        """What a checkpoint must share with this run for the run to go on from it."""
        return {
            "manifest": self.manifest.model_dump_json(),
            "steps": self.steps,
            "seed": self._seed,
        }

    def _resume(self) -> None:
        state = torch.load(
            self._checkpoint,
            map_location=self._device,
            weights_only=True,
        )
        if state["run"] != self._identity():
            raise ContourNodeError(
                f"{self._checkpoint} belongs to a run with other data or options. "
                "Repeat that command, or delete its folder to start again."
            )
        self.losses = state["losses"]
        self.network.load_state_dict(state["network"])
        self._optimisers.restore(state["optimisers"])

    def _take_step(self, sampler: PatchSampler) -> float:
        random = np.random.default_rng([self._seed, self.steps_done])
        batch = sampler.batch(BATCH_SIZE, random)
        images_hu = batch.image_hu.to(self._device)
        targets = batch.targets.to(self._device)
        is_drawn = batch.is_drawn.to(self._device)

        uses_batch_statistics = self._remaining_share() > FROZEN_NORM_SHARE
        self.network.train(uses_batch_statistics)
        with training_precision(self._device):
            logits = self.network(input_channels(images_hu, self.manifest))
        loss = masked_loss(logits.float().contiguous(), targets, is_drawn)

        self.network.zero_grad()
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(
            self.network.parameters(),
            MAX_GRADIENT_NORM,
            error_if_nonfinite=True,
        )
        self._optimisers.step(self._learning_rate())
        return loss.item()

    def _remaining_share(self) -> float:
        return 1 - self.steps_done / self.steps

    def _learning_rate(self) -> float:
        """The rate rises in a straight line, stays level, and falls in another."""
        rising = (self.steps_done + 1) / WARM_UP_STEPS
        falling = self._remaining_share() / DECAY_SHARE
        return LEARNING_RATE * min(rising, 1, falling)


class _Optimisers:
    """Muon for all kernels but the first and the last, and AdamW for the rest."""

    def __init__(self, network: UNet) -> None:
        parameters = list(network.parameters())
        kernels = [parameter for parameter in parameters if _is_kernel(parameter)]
        self._inner_kernels = kernels[1:-1]
        inner = set(self._inner_kernels)
        others = [parameter for parameter in parameters if parameter not in inner]

        # Muon takes matrices, so it gets flat views that share the kernels' memory.
        self._matrices = [_as_matrix(kernel.detach()) for kernel in self._inner_kernels]
        muon = torch.optim.Muon(
            self._matrices,
            weight_decay=WEIGHT_DECAY,
            adjust_lr_fn="match_rms_adamw",
        )
        adam = torch.optim.AdamW(others, weight_decay=0)
        self._optimisers = [muon, adam]

    def step(self, learning_rate: float) -> None:
        for matrix, kernel in zip(self._matrices, self._inner_kernels, strict=True):
            matrix.grad = None if kernel.grad is None else _as_matrix(kernel.grad)
        for optimiser in self._optimisers:
            optimiser.param_groups[0]["lr"] = learning_rate
            optimiser.step()

    def states(self) -> list[dict[str, object]]:
        return [optimiser.state_dict() for optimiser in self._optimisers]

    def restore(self, states: list[dict[str, object]]) -> None:
        for optimiser, state in zip(self._optimisers, states, strict=True):
            optimiser.load_state_dict(state)


def _is_kernel(tensor: Tensor) -> bool:
    return tensor.ndim == _KERNEL_DIMENSIONS


def _as_matrix(kernel: Tensor) -> Tensor:
    """View a kernel, which is stored channels-last, with one row for each output."""
    outputs = len(kernel)
    return kernel.movedim(1, -1).view(outputs, -1)
