"""The model card and the learning curve. Neither names a patient."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from contour_node.models.installed import Model
from contour_node.training.scoring import Trial, results_table
from contour_node.training.survey import Survey

CARD_FILE = "README.md"
CURVE_FILE = "curve.png"
_SYNTHESISED = (
    "Images were synthesised from label maps, so measure it on real scans too.",
    "",
)


def model_card(
    model: Model,
    found: Survey,
    steps: int,
    trials: list[Trial],
    non_patients: dict[str, Trial],
) -> str:
    manifest = model.manifest
    held = sum(trial.is_held(manifest) for trial in trials)
    verdicts = [
        f"{name} is {'held' if trial.is_held(manifest) else 'NOT HELD'}"
        for name, trial in non_patients.items()
    ]
    negatives = sum(not any(record.volumes_cc.values()) for record in found.training)
    lines = [
        f"# {model}",
        "",
        f"A U-Net for {manifest.modality} at {_by(manifest.spacing_mm)} mm, with patches of "
        f"{_by(manifest.patch)}, trained for {steps} steps on {len(found.training)} scans. "
        f"{negatives} of them show other parts of the body.",
        "",
        f"## On {len(trials)} scans of patients that it never saw",
        "",
        *(
            _SYNTHESISED
            if any(record.is_label_map for record in found.validation)
            else ()
        ),
        *results_table(manifest.label_names, trials),
        "",
        "Spearman is the rank correlation between the model's confidence and the Dice.",
        "",
        "## Limits",
        "",
        *(
            [f"- It looks only where {manifest.region.model} points."]
            if manifest.region
            else []
        ),
        f"- Spacing coarser than {_by(manifest.max_spacing_mm)} mm (z, y, x) is held.",
        f"- The anatomy check holds {held} of those scans; {', and '.join(verdicts)}.",
        *(
            f"- {label.name} is flagged outside {low:g} to {high:g} cc"
            + (
                f", or below confidence {label.low_confidence}."
                if label.low_confidence
                else "."
            )
            for label in manifest.labels
            for low, high in filter(None, [label.volume_range_cc])
        ),
    ]
    return "\n".join(lines) + "\n"


def save_curve(losses: list[float], path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes, width = figure.subplots(), max(1, len(losses) // 50)
    axes.plot(losses, color="0.8", linewidth=0.5)
    axes.plot(
        np.arange(width - 1, len(losses)),
        np.convolve(losses, np.ones(width) / width, "valid"),
    )
    axes.set(xlabel="step", ylabel="Dice loss + cross-entropy")
    figure.savefig(path)


def _by(values: tuple[float, ...]) -> str:
    return " x ".join(f"{value:g}" for value in values)
