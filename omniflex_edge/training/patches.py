"""A run that was trained at several patch sizes, fixed at one."""

from omniflex_edge.models import patches
from omniflex_edge.store.runs import Run
from omniflex_edge.training.start import cooled


def fixed(run: Run, size: int) -> Run:
    """`size` is one of the run's own."""
    weights, own = patches.weights_at(run.weights, size), dict[str, object]()
    for score in run.record.patches:
        if score.size == size:
            weights = cooled(weights, score.doubt.temperature)
            own = {"test": score.test, "doubt": score.doubt}
    own |= {"spec": weights.spec, "parameters": weights.spec.parameters, "patches": ()}
    record = run.record.model_copy(update=own | {"weights_digest": weights.digest})
    return Run(run.path, record, weights)
