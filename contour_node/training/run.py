"""One training run, from a folder of patients to an installed model with its card."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel
from rich.progress import Progress, TextColumn, track

from contour_node.config.settings import Settings
from contour_node.errors import ContourNodeError
from contour_node.inference.engine import Engine
from contour_node.models.installed import Model
from contour_node.models.manifest import Manifest
from contour_node.models.weights import save_model
from contour_node.training import plan
from contour_node.training.card import CARD_FILE, CURVE_FILE, model_card, save_curve
from contour_node.training.label_map_scans import pictured
from contour_node.training.loop import CHECKPOINT_STEPS, Trainer
from contour_node.training.patches import PatchSampler
from contour_node.training.scoring import non_patients, try_model, with_limits
from contour_node.training.sources import prepare_source
from contour_node.training.survey import Survey, survey


@dataclass(frozen=True, kw_only=True)
class Run(plan.ModelOptions):
    data: Path
    structures: list[str]
    elsewhere: Path | None
    hours: float
    steps: int | None
    size: plan.Size | None
    start_from: str | None
    seed: int


class _Budget(BaseModel):
    """Found by timing, so it is kept for a run that resumes."""

    size: plan.Size
    steps: int


def train_model(run: Run, settings: Settings, say: Callable[[str], None]) -> Model:
    """Repeating a run resumes it."""
    target, models = settings.models.folder_for(run.name), settings.models
    work = settings.data_dir / "training" / f"{run.name}-v{run.version}"
    if target.exists() and models.get(run.name).manifest.version == run.version:
        raise ContourNodeError(
            f"{run.name} v{run.version} is installed: give a new --version."
        )
    found = survey(run.data, settings.aliases, run.structures, run.elsewhere)
    for line in found.report():
        say(line)
    if run.within:
        _require_finder(models.get(run.within).manifest, run, found)
        # A fine pass is never shown another part of the body.
        found = replace(
            found, training=[r for r in found.training if any(r.volumes_cc.values())]
        )
    engine, start = (
        Engine(settings.node.device),
        models.get(run.start_from) if run.start_from else None,
    )
    work.mkdir(parents=True, exist_ok=True)
    budget = _budget(run, found, engine, work / "budget.json", start)
    manifest = plan.plan_model(found, run, budget.size)
    say(
        f"Plan: {budget.size} network, {budget.steps} steps, "
        f"spacing {manifest.spacing_mm} mm, patch {manifest.patch}"
    )
    trainer = Trainer(
        manifest, budget.steps, run.seed, engine.device, work / "checkpoint.pt"
    )
    if start and trainer.step == 0:
        trainer.start_from(engine.load(start)[0], start.manifest)
    if trainer.step < budget.steps:
        _train(trainer, found, manifest, budget.steps, work / CURVE_FILE)
    draft = save_model(work / "draft", manifest, [trainer.weights()])
    names = manifest.label_names
    trials = [
        try_model(engine, models, draft, case)
        for seed, record in enumerate(track(found.validation, "Validating"))
        for case in pictured(record.read(names), seed)
    ]
    others = {
        name: try_model(engine, models, draft, case)
        for name, case in non_patients(manifest.modality)
    }
    model = save_model(
        target, with_limits(manifest, found, trials), [trainer.weights()]
    )
    (target / CARD_FILE).write_text(
        model_card(model, found, budget.steps, trials, others)
    )
    save_curve(trainer.losses, target / CURVE_FILE)
    shutil.rmtree(work)
    return model


def _require_finder(finder: Manifest, run: Run, found: Survey) -> None:
    if finder.name == run.name or finder.region:
        raise ContourNodeError(
            "--within needs another model, and one that sees the whole scan."
        )
    if finder.modality != found.training[0].modality:
        raise ContourNodeError(
            f"--within {finder.name} is for {finder.modality}, unlike the data."
        )
    if missing := [name for name in found.structures if name not in finder.label_names]:
        raise ContourNodeError(
            f"--within {finder.name} does not find {', '.join(missing)}."
        )


def _budget(
    run: Run, found: Survey, engine: Engine, path: Path, start: Model | None
) -> _Budget:
    """The largest network that gets enough steps in the time."""
    if path.exists():
        return _Budget.model_validate_json(path.read_bytes())
    widths = start and tuple(stage.width for stage in start.manifest.stages)
    fixed = run.size or next(
        (size for size, d in plan.DESIGNS.items() if d.widths == widths), None
    )
    sizes: list[plan.Size] = [fixed] if fixed else ["small", "medium", "large"]
    budgets: list[_Budget] = []
    for size in sizes:
        manifest = plan.plan_model(found, run, size)
        steps = round(run.hours * 3600 / plan.seconds_per_step(manifest, engine.device))
        if budgets and steps < plan.ENOUGH_STEPS:
            break
        budgets.append(_Budget(size=size, steps=run.steps or max(steps, 1)))
    path.write_text(budgets[-1].model_dump_json())
    return budgets[-1]


def _train(
    trainer: Trainer, found: Survey, manifest: Manifest, steps: int, curve: Path
) -> None:
    records = track(found.training, "Preparing", transient=True)
    sampler = PatchSampler(
        [prepare_source(r.read(manifest.label_names), manifest) for r in records],
        manifest,
    )
    with Progress(
        *Progress.get_default_columns(), TextColumn("{task.fields[note]}")
    ) as progress:
        task = progress.add_task(
            "Training", total=steps, completed=trainer.step, note=""
        )
        for loss in trainer.run(sampler):
            progress.update(task, advance=1, note=f"loss {loss:.3f}")
            if trainer.step % (5 * CHECKPOINT_STEPS) == 0:
                save_curve(trainer.losses, curve)
