"""Make the demo's head: the mean of the training scans, aligned on their organs and then bent."""

from pathlib import Path

import numpy as np
import torch
import typer
from torch.nn.functional import interpolate

from contour_node.anatomy.body import find_body
from contour_node.core.volume import AIR_HU
from contour_node.inference.resampling import sample_at
from contour_node.training.cases import TrainingCase
from contour_node.training.nifti_scans import nifti_scans

ORGANS = ("Brainstem", "Parotid_L", "Parotid_R", "Bone_Mandible", "Larynx")
SPACING_MM = 3.0
# Around the organs' mean position, (z, y, x).
FROM_MM, TO_MM = (-150, -120, -150), (84, 150, 150)
CONTROL_POINTS = (11, 12, 13)


def landmarks(case: TrainingCase) -> np.ndarray:
    return np.array([case.masks[name].centroid_lps for name in ORGANS])


def align(
    case: TrainingCase, mean_landmarks: np.ndarray, points_lps: np.ndarray
) -> torch.Tensor:
    """The case's voxel index for each point of the average, by the best-fitting rotation."""
    own = landmarks(case)
    left, _, right = np.linalg.svd(mean_landmarks.T @ (own - own.mean(axis=0)))
    turn = left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right
    return torch.from_numpy(
        case.volume.geometry.to_index(points_lps @ turn + own.mean(axis=0))
    ).float()


def bend(
    image: torch.Tensor, index: torch.Tensor, target: torch.Tensor
) -> torch.Tensor:
    """Indices moved smoothly, so that the image comes to look like the target."""
    shifts = torch.zeros(1, 3, *CONTROL_POINTS, requires_grad=True)
    optimiser = torch.optim.Adam([shifts], lr=0.25)

    def moved(at: torch.Tensor) -> torch.Tensor:
        return at + interpolate(shifts, at.shape[:3], mode="trilinear")[0].movedim(
            0, -1
        )

    coarse, wanted = index[::2, ::2, ::2], target[:, ::2, ::2, ::2].clamp(max=1800)
    for _ in range(25):
        optimiser.zero_grad()
        error = sample_at(image, moved(coarse), "border").clamp(max=1800) - wanted
        roughness = sum(shifts.diff(dim=axis).square().mean() for axis in (2, 3, 4))
        ((error / 300).square().mean() + 0.03 * roughness).backward()
        optimiser.step()
    return moved(index).detach()


def main(train: Path, output: Path) -> None:
    cases = [
        c
        for c in (scan.read() for scan in nifti_scans(train))
        if all(map(c.masks.get, ORGANS))
    ]
    centred = np.mean(
        [each - each.mean(axis=0) for each in map(landmarks, cases)], axis=0
    )
    axes = [np.arange(a, b, SPACING_MM) for a, b in zip(FROM_MM, TO_MM, strict=True)]
    points_lps = np.stack(np.meshgrid(*axes, indexing="ij")[::-1], axis=-1)
    indices = [align(case, centred, points_lps) for case in cases]
    images = [
        torch.from_numpy(
            (case.volume.values_zyx - AIR_HU) * find_body(case.volume).to_array()
        )[None]
        for case in cases
    ]

    def aligned() -> torch.Tensor:
        return torch.stack(
            [sample_at(i, at, "zeros") for i, at in zip(images, indices, strict=True)]
        )

    for _ in range(2):
        target = aligned().median(dim=0).values
        indices = [
            bend(image, at, target) for image, at in zip(images, indices, strict=True)
        ]
    # The middle half at each voxel: a scan that ends early does not dim the rest.
    middle = (
        aligned().sort(dim=0).values[len(cases) // 4 : -len(cases) // 4].mean(dim=0)
    )
    hu = (middle[0] + AIR_HU).round().short().numpy()
    np.savez_compressed(output, hu_zyx=hu, spacing_mm=SPACING_MM)
    print(f"Averaged {len(cases)} scans")


if __name__ == "__main__":
    typer.run(main)
