"""From weights to a bundle: write each format, check it, and commit them together."""

import dataclasses
import pkgutil
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from omniflex_edge.datasets import Dataset
from omniflex_edge.exporters import licences
from omniflex_edge.exporters.images import Inputs, is_labelled
from omniflex_edge.exporters.job import ExportJob, ExportOptions, Provenance, Written
from omniflex_edge.exporters.packages import layouts
from omniflex_edge.jobs import isolation
from omniflex_edge.store import bundle, fingerprints
from omniflex_edge.store.formats import FORMATS, Format
from omniflex_edge.store.manifest import Artifact, Manifest
from omniflex_edge.store.runs import DatasetInfo, versions
from omniflex_edge.support.arrays import save_arrays
from omniflex_edge.support.errors import PoorModelError
from omniflex_edge.support.files import write_text
from omniflex_edge.support.progress import log
from omniflex_edge.tasks.model import Model


def export_bundle(
    model: Model,
    dataset: Dataset | Inputs,
    formats: Sequence[Format],
    options: ExportOptions,
    out: Path,
    provenance: Provenance | None = None,
) -> bundle.Bundle:
    """If anything fails, the bundle at `out` stays as it was.

    A poor model is written, beside a good bundle rather than over it, and raises `PoorModelError`.
    """
    provenance = provenance or Provenance()
    new = Manifest(
        spec=model.origin,
        task=model.task,
        parameters=model.network.graph.parameters,
        dataset=None,
        weights_digest=model.digest,
        sample_pictures=options.sample_pictures,
        files={},
        artifacts={},
    )
    out = out if out.name not in ("", "..") else out.resolve()
    with bundle.staging(out) as folder:
        earlier = bundle.holding(out, new)
        known = provenance.fingerprints or (
            fingerprints.Fingerprints.of(dataset)
            if isinstance(dataset, Dataset)
            else fingerprints.Fingerprints.unknown()
        )
        if earlier and not known.complete and earlier.has_whole(fingerprints.FILE):
            # A bare file of the same weights knows less than the bundle that it joins.
            known = fingerprints.Fingerprints.load(out)
            model = dataclasses.replace(model, task=earlier.manifest.task)
        # Someone may have validated this model's C library, so it is not quantized again.
        holders = [] if options.requantize else filter(None, (earlier, provenance.bundle))
        kept = next((b for b in holders if b.manifest.same_model(new) and b.has_whole("c")), None)
        if same := kept or earlier:
            model = dataclasses.replace(model, digest=same.manifest.weights_digest)
        facts: dict[str, object] = {"task": model.task, "weights_digest": model.digest}
        if isinstance(dataset, Dataset) and is_labelled(dataset.test):
            facts["dataset"], dataset = DatasetInfo.of(dataset), known.resplit(dataset)
            test, note = known.unseen(dataset.test)
            facts["notes"] = (note,) if note else ()
            dataset = dataclasses.replace(dataset, test=test)
        elif kept:
            facts |= {"dataset": kept.manifest.dataset, "notes": kept.manifest.notes}
        job = ExportJob.create(model, dataset, options, folder)
        job = dataclasses.replace(job, provenance=provenance, kept=kept)
        exposed = earlier if earlier and earlier.manifest.sample_pictures else None
        if exposed and kept and "c" not in formats:
            formats = ["c", *formats]
        log.info(f"Exporting {', '.join(formats)} to {out}.")
        artifacts = isolation.call("A converter or runtime", produce, job, formats, exposed)
        if "c" in artifacts:
            artifacts["c"] = _packaged(artifacts["c"], job, new)
        save_arrays(folder / bundle.WEIGHTS_FILE, model.network.stored())
        known.save(folder)
        texts = licences.files(model.origin)
        for name, text in texts.items():
            write_text(folder / name, text)
        own = bundle.WEIGHTS_FILE, bundle.SAMPLES_FILE, fingerprints.FILE, *texts
        facts |= {"files": bundle.hashes(folder, *own), "artifacts": artifacts}
        return _commit(folder, new.model_copy(update=facts), options.allow_poor)


def _commit(folder: Path, manifest: Manifest, allow_poor: bool) -> bundle.Bundle:
    if allow_poor or not manifest.faults:
        return bundle.commit(folder, manifest)
    out, held = folder.parent, bundle.previous_manifest(folder.parent)
    if held and not held.faults:
        staged = {f: a for f, a in manifest.artifacts.items() if (folder / a.path).exists()}
        with bundle.staging(out.with_name(f"{out.name}-poor")) as beside:
            shutil.copytree(folder, beside, dirs_exist_ok=True)
            written = bundle.commit(beside, manifest.model_copy(update={"artifacts": staged}))
        place = f"The bundle {out} stays as it was, and this one is in {written.path}"
    else:
        written, place = bundle.commit(folder, manifest), f"It is in {out}"
    raise PoorModelError(f"{manifest.faults[0]}. {place}. --allow-poor accepts it", written)


def _packaged(library: Artifact, job: ExportJob, new: Manifest) -> Artifact:
    """Add the packages that were asked for, and renew those that these weights have already."""
    wanted, held = set(job.options.packages), bundle.previous_manifest(job.folder.parent)
    if held and held.same_weights(new) and "c" in held.artifacts:
        wanted |= held.artifacts["c"].packages.keys()
    paths = {
        kind: layouts.write(kind, job.folder, job.options.name, job.model)
        for kind in sorted(wanted)
    }
    files = library.files | bundle.hashes(job.folder, *paths.values())
    return library.model_copy(update={"packages": paths, "files": files})


def produce(
    job: ExportJob, formats: Sequence[Format], exposed: bundle.Bundle | None = None
) -> dict[Format, Artifact]:
    """Write and verify each format in the job's folder.

    `exposed` is a bundle of this model whose self-tests hold real pictures. Its TFLite export
    stays, but gets this job's samples.
    """
    from omniflex_edge.exporters.verify import VERIFIERS

    verifier, artifacts = VERIFIERS[job.model.task.kind](job), dict[Format, Artifact]()
    np.save(job.folder / bundle.SAMPLES_FILE, job.samples)
    if exposed and "tflite" not in formats and exposed.has_whole("tflm"):
        from omniflex_edge.exporters.tflite.firmware import renew_golden

        old = exposed.manifest.artifacts["tflite"]
        if exposed.has_whole(old.path):
            golden = renew_golden(job, exposed.path / old.path, old.name or "model")
            files = old.files | bundle.hashes(job.folder, golden)
            artifacts["tflite"] = old.model_copy(update={"files": files})
    for format in sorted(formats):
        written: Written = pkgutil.resolve_name(f"{__package__}.{FORMATS[format].writer}")(job)
        artifacts[format] = Artifact(
            path=written.paths[0],
            precision=written.precision,
            input=written.inputs[0],
            output=written.outputs[0],
            inputs=written.inputs,
            outputs=written.outputs,
            name=written.name,
            plan=written.plan,
            flash_bytes=written.flash_bytes,
            optimize=written.optimize,
            empty_frames=verifier.empty_frames(written),
            verification=verifier.check(format, written),
            versions=versions("numpy", *written.packages),
            files=bundle.hashes(job.folder, *written.paths),
        )
    return artifacts
