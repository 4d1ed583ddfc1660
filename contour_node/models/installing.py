"""Installing a model of the catalogue from its publisher's zip file."""

import hashlib
import http.client
import urllib.request
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from rich.progress import wrap_file

from contour_node.errors import ContourNodeError
from contour_node.models.catalogue import Published
from contour_node.models.installed import Model, Models
from contour_node.models.manifest import Label, Manifest, Provenance
from contour_node.models.nnunet.importing import (
    CHECKPOINTS,
    checkpoint_files,
    convert,
    find_results,
)
from contour_node.models.nnunet.plans import ImportOptions
from contour_node.models.weights import save_model
from contour_node.structures.aliases import standard_name, usable_names

MAX_BYTES = 8 * 2**30  # downloaded, and unpacked


def file_name(entry: Published) -> str:
    return entry.url.rpartition("/")[2]


def install(models: Models, name: str, entry: Published, source: Path | str) -> Model:
    """`source` is a zip file, or an address to download it from."""
    folder = models.folder_for(name)
    models.site_folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=models.site_folder, prefix=".") as temporary:
        scratch = Path(temporary)
        archive = (
            source
            if isinstance(source, Path)
            else _download(source, scratch / file_name(entry))
        )
        digest = _checked_digest(archive, entry.zip_sha256)
        _unpack(archive, scratch / "unpacked")
        results = find_results(scratch / "unpacked", f"__{entry.configuration}")
        _checked_digest(
            checkpoint_files(results, entry.profile)[0], entry.checkpoint_sha256
        )
        manifest, folds = convert(
            results, ImportOptions(name, entry.profile, modality=entry.modality)
        )
    provenance = Provenance(
        source=entry.url,
        source_sha256=digest,
        licence=entry.licence,
        citation=entry.citation,
    )
    changes = {
        "labels": _checked_labels(manifest, entry),
        "region": entry.region,
        "provenance": provenance,
    }
    return save_model(folder, manifest.model_copy(update=changes), folds)


def _download(url: str, target: Path) -> Path:
    try:
        with (
            urllib.request.urlopen(url, timeout=60) as response,
            target.open("wb") as file,
        ):
            size = int(response.headers.get("Content-Length") or MAX_BYTES)
            with wrap_file(response, size, description=target.name) as stream:
                while (chunk := stream.read(2**20)) and max(
                    size, file.tell()
                ) <= MAX_BYTES:
                    file.write(chunk)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise ContourNodeError(
            f"Cannot download {url} ({error}). Fetch it on another machine, and give --zip."
        ) from error
    return target


def _checked_digest(path: Path, expected: str) -> str:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if expected and digest != expected:
        raise ContourNodeError(
            f"{path.name} has SHA-256 {digest}, not the published {expected}."
        )
    return digest


def _unpack(archive: Path, target: Path) -> None:
    try:
        with zipfile.ZipFile(archive) as zipped:
            needed = [
                member
                for member in zipped.infolist()
                if PurePosixPath(member.filename).name
                in ("plans.json", "dataset.json", *CHECKPOINTS)
            ]
            if sum(member.file_size for member in needed) > MAX_BYTES:
                raise ContourNodeError(
                    f"{archive.name} unpacks to more than {MAX_BYTES >> 30} GiB."
                )
            zipped.extractall(target, needed)
    except (zipfile.BadZipFile, zlib.error) as error:
        raise ContourNodeError(
            f"{archive.name} is not a whole zip file ({error})."
        ) from error


def _checked_labels(manifest: Manifest, entry: Published) -> tuple[Label, ...]:
    """Templates rely on the catalogue's names, so the model's own must say the same."""
    own = {label.classes: label.published_name for label in manifest.labels}
    labels = []
    names = zip(usable_names(entry.label_names), entry.label_names, strict=True)
    for value, (ours, expected) in enumerate(names, 1):
        found = own.get((value,), "missing")
        if found.lower() != expected.lower() and standard_name(found) != ours:
            raise ContourNodeError(
                f"Class {value} of {entry.dataset} should be {expected}, "
                f"but in its dataset.json it is {found}: this is not the model that we know."
            )
        labels.append(Label(name=ours, published_name=found, classes=(value,)))
    return tuple(labels)
