"""The job that exports one run to the integer formats, scores them and costs them on a part."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from omniflex_edge import __version__
from omniflex_edge.cortexm.budget import BudgetOptions
from omniflex_edge.cortexm.targets import Target
from omniflex_edge.datasets import Dataset
from omniflex_edge.models import patches
from omniflex_edge.models.weights import Weights
from omniflex_edge.store.formats import Format
from omniflex_edge.store.manifest import Artifact
from omniflex_edge.studies.findings import INTEGER_FORMATS, Export
from omniflex_edge.tasks import Classify
from omniflex_edge.tasks.model import Model

# The integer runtimes take one image at a time on one core, whatever trained the model. A large
# model is therefore scored on as many test images as this many MACs pay for.
AFFORDABLE_MACS = 6e10
_FEWEST_IMAGES = 500


def measure(weights: Weights, dataset: Dataset, target: Target) -> tuple[Export, ...]:
    if len(sizes := weights.spec.patch) > 1:
        return tuple(
            export.model_copy(update={"patch": size})
            for size in sizes
            for export in _measure(patches.weights_at(weights, size), dataset, target)
        )
    return _measure(weights, dataset, target)


def _measure(weights: Weights, dataset: Dataset, target: Target) -> tuple[Export, ...]:
    from omniflex_edge.cortexm.emulation import rows
    from omniflex_edge.cortexm.tflm import estimate
    from omniflex_edge.tflite import read

    images = max(int(AFFORDABLE_MACS / weights.spec.folded_macs.total), _FEWEST_IMAGES)
    sample = dataset.test.shuffled(1).pixels()
    with exported(weights, dataset, images) as (folder, artifacts):
        tflite = read.load(folder / artifacts["tflite"].path)
        costs = {
            "c": rows.budget(folder / artifacts["c"].path, sample, [target], BudgetOptions()),
            "tflite": estimate.budget(tflite, "", [target]),
        }
    return tuple(
        Export(
            format=format,
            activations=(artifact := artifacts[format]).precision,
            images=artifact.verification.images,
            accuracy=artifact.verification.accuracy,
            float_accuracy=artifact.verification.float_accuracy,
            agreement=artifact.verification.agreement,
            cost=costs[format].rows[0].model_copy(update={"artifact": artifact.path}),
            version=__version__,
        )
        for format in INTEGER_FORMATS
    )


@contextmanager
def exported(
    weights: Weights, dataset: Dataset, images: int
) -> Iterator[tuple[Path, dict[Format, Artifact]]]:
    """What `export` writes by default, in a temporary folder, scored on `images` test images."""
    from omniflex_edge.exporters.job import ExportJob, ExportOptions
    from omniflex_edge.exporters.pipeline import produce

    # A poor agreement is a result to report, where `export` would refuse it.
    options = ExportOptions(min_agreement=0, warn_agreement=0, verify_images=images)
    with tempfile.TemporaryDirectory(prefix="omniflex-edge-") as name:
        model = Model.trained(weights, Classify.of(dataset))
        job = ExportJob.create(model, dataset, options, Path(name))
        yield job.folder, produce(job, INTEGER_FORMATS)
