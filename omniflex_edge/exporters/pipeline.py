"""From weights to a bundle: write each format, check it, and commit them together."""

import importlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from omniflex_edge.datasets import Dataset
from omniflex_edge.exporters.job import ExportJob, ExportOptions, Written
from omniflex_edge.exporters.packages import layouts
from omniflex_edge.jobs import isolation
from omniflex_edge.models.weights import Weights
from omniflex_edge.store import bundle
from omniflex_edge.store.manifest import Artifact, Format, Manifest
from omniflex_edge.store.runs import DatasetInfo, versions
from omniflex_edge.support.progress import log

_WRITERS: dict[Format, tuple[str, str]] = {
    "savedmodel": ("floats", "write_savedmodel"),
    "onnx": ("floats", "write_onnx"),
    "tflite": ("tflite.writer", "write"),
    "tflite-float32": ("floats", "write_tflite"),
    "c": ("c", "write"),
}
_SAMPLES = 8


def export_bundle(
    weights: Weights,
    dataset: Dataset,
    formats: Sequence[Format],
    options: ExportOptions,
    out: Path,
) -> bundle.Bundle:
    """If anything fails, the bundle at `out` stays as it was."""
    with bundle.staging(out) as folder:
        job = ExportJob.create(weights, dataset, options, folder)
        log.info(f"Exporting {', '.join(formats)} to {out}.")
        artifacts = isolation.call("A converter or runtime", produce, job, formats)
        if "c" in artifacts:
            artifacts["c"] = _packaged(artifacts["c"], job, out)
        weights.save(folder / bundle.WEIGHTS_FILE)
        np.save(folder / bundle.SAMPLES_FILE, dataset.test.shuffled(_SAMPLES).pixels())
        manifest = Manifest(
            spec=weights.spec,
            parameters=weights.spec.parameters,
            class_names=dataset.class_names,
            preprocessing=dataset.preprocessing,
            dataset=DatasetInfo.of(dataset),
            weights_digest=weights.digest,
            files=bundle.hashes(folder, bundle.WEIGHTS_FILE, bundle.SAMPLES_FILE),
            artifacts=artifacts,
        )
        return bundle.commit(folder, manifest)


def _packaged(library: Artifact, job: ExportJob, out: Path) -> Artifact:
    """Add the packages that were asked for, and renew those that these weights have at `out`."""
    wanted = set(job.options.packages)
    if (out / bundle.MANIFEST_FILE).exists():
        held = Manifest.load(out / bundle.MANIFEST_FILE)
        if held.weights_digest == job.weights.digest and "c" in held.artifacts:
            wanted |= held.artifacts["c"].packages.keys()
    paths = {kind: layouts.write(kind, job.folder, job.options.name) for kind in sorted(wanted)}
    files = library.files | bundle.hashes(job.folder, *paths.values())
    return library.model_copy(update={"packages": paths, "files": files})


def produce(job: ExportJob, formats: Sequence[Format]) -> dict[Format, Artifact]:
    """Write and verify each format in the job's folder."""
    from omniflex_edge.exporters.verify import Verifier

    verifier, artifacts = Verifier(job), {}
    for format in sorted(formats):
        module, function = _WRITERS[format]
        write = getattr(importlib.import_module(f"{__package__}.{module}"), function)
        written: Written = write(job)
        artifacts[format] = Artifact(
            path=written.paths[0],
            precision=written.precision,
            input=written.input,
            output=written.output,
            name=written.name,
            plan=written.plan,
            verification=verifier.check(format, written),
            versions=versions("numpy", *written.packages),
            files=bundle.hashes(job.folder, *written.paths),
        )
    return artifacts
