"""One training run, from folders of patients to a model that can be routed to."""

from dataclasses import dataclass
from pathlib import Path

from rich.progress import Progress, TextColumn

from contour_node.errors import ContourNodeError
from contour_node.inference.engine import Engine
from contour_node.inference.weights import save_model
from contour_node.training.cases import case_folders, read_case
from contour_node.training.loop import Trainer
from contour_node.training.patches import PatchSampler, prepare_source
from contour_node.training.plan import plan_model
from contour_node.training.scoring import score_model

CHECKPOINT_FILE = "checkpoint.pt"


@dataclass(frozen=True)
class Run:
    data: Path  # with train/ and validation/ in it
    folder: Path  # named after the model
    version: str
    steps: int
    seed: int
    device: str


def train_model(run: Run) -> dict[str, list[float]]:
    """Returns the validation patients' Dice by label. Repeating a run resumes it."""
    training, validation = (case_folders(run.data / part) for part in ("train", "validation"))
    if shared := {each.name for each in training} & {each.name for each in validation}:
        raise ContourNodeError(f"{', '.join(sorted(shared))}: in both train and validation.")
    engine = Engine(run.device)
    with Progress(*Progress.get_default_columns(), TextColumn("{task.fields[note]}")) as progress:
        cases = [read_case(folder) for folder in training]
        manifest = plan_model(cases, run.folder.name, run.version)
        run.folder.mkdir(parents=True, exist_ok=True)
        trainer = Trainer(
            manifest, run.steps, run.seed, engine.device, run.folder / CHECKPOINT_FILE
        )
        sampler = PatchSampler([prepare_source(case, manifest) for case in cases], manifest)
        del cases
        task = progress.add_task("Training", total=run.steps, completed=trainer.step, note="")
        for loss in trainer.run(sampler):
            progress.update(task, advance=1, note=f"loss {loss:.3f}")
    model = save_model(run.folder, manifest, [trainer.weights()])
    return score_model(engine, model, map(read_case, validation))
