"""From a study's runs to its means, tests and gaps."""

import statistics
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TypeVar, get_args

import numpy as np

from omniflex_edge.models import paper
from omniflex_edge.models.spec import MODELS
from omniflex_edge.studies import noise, significance
from omniflex_edge.studies.findings import (
    PAPER_SEEDS,
    Cell,
    Comparison,
    Entry,
    NoiseSummary,
    Pooled,
    Stat,
    StudyReport,
    Summary,
    VariantSummary,
)

_T = TypeVar("_T")


def completed(state: StudyReport) -> StudyReport:
    """`state` in the paper's order, with all the fields that follow from its runs."""
    runs = tuple(sorted(state.runs, key=_order))
    rows = groups(runs, lambda run: (run.dataset.name, run.model))
    done = {(run.dataset.name, run.model, run.seed) for run in runs if run.reproduction}
    return StudyReport(
        runs=runs,
        variant_runs=tuple(sorted(state.variant_runs, key=_order)),
        set_aside=state.set_aside,
        failures=state.failures,
        notes=state.notes,
        summaries=tuple(map(_summary, rows)),
        comparisons=_comparisons({(r.dataset.name, r.model, r.seed): r for r in runs}, runs=True),
        published_comparisons=published_comparisons(),
        noise=tuple(summary for row in rows for summary in _noise(row)),
        variants=tuple(_variants(state)),
        not_run=tuple(
            Cell(dataset=dataset, model=model, seed=seed)
            for dataset in paper.SETUPS
            for model in MODELS
            for seed in PAPER_SEEDS
            if (dataset, model, seed) not in done
        ),
    )


def published_comparisons() -> tuple[Comparison, ...]:
    """The tests on the paper's own means. It does not publish its single runs."""
    return _comparisons({(*key, 0): row for key, row in paper.results().items()}, runs=False)


def groups(items: Iterable[_T], key: Callable[[_T], Hashable]) -> list[list[_T]]:
    found: dict[Hashable, list[_T]] = {}
    for item in items:
        found.setdefault(key(item), []).append(item)
    return list(found.values())


def stat(values: Sequence[float]) -> Stat:
    sd = statistics.stdev(values) if len(values) > 1 else None
    return Stat(mean=statistics.fmean(values), sd=sd)


def _order(run: Entry) -> tuple[int, str, int, str, int]:
    names, name = list(paper.SETUPS), run.dataset.name
    place = names.index(name) if name in names else len(names)
    return place, name, MODELS.index(run.model), run.name, run.seed


def _summary(runs: list[Entry]) -> Summary:
    first = runs[0]
    machines = {(run.trained.hardware, run.trained.threads) for run in runs if run.trained}
    alike = len(machines) <= 1 and len({run.device for run in runs}) == 1
    return Summary(
        dataset=first.dataset.name,
        model=first.model,
        seeds=tuple(run.seed for run in runs),
        epochs=first.epochs,
        reproduction=first.reproduction,
        accuracy=stat([run.accuracy for run in runs]),
        f1=stat([run.f1 for run in runs]),
        parameters=first.parameters,
        train_seconds=stat([run.train_seconds for run in runs]) if alike else None,
        trained_alone=all(run.trained and run.trained.alone for run in runs),
        latencies=_pools(runs),
        published=paper.results()[first.dataset.name, first.model] if first.reproduction else None,
    )


def _variants(state: StudyReport) -> Iterable[VariantSummary]:
    names = {run.dataset.name for run in state.variant_runs}
    hybrids = [run for run in state.runs if run.model == "hybrid" and run.dataset.name in names]
    runs = [*hybrids, *(each for run in state.variant_runs for each in _by_patch(run))]
    # The hybrid comes first, since the others are compared with it.
    runs.sort(key=lambda run: (_order(run)[:2], run.model != "hybrid", run.name, run.seed))
    for dataset in groups(runs, lambda run: run.dataset.name):
        rows = groups(dataset, lambda run: run.name)
        differences = significance.differences(rows)
        for row in rows:
            first = row[0]
            yield VariantSummary(
                dataset=first.dataset.name,
                name=first.name,
                baseline=first.variant.baseline if first.variant else None,
                seeds=tuple(run.seed for run in row),
                parameters=first.parameters,
                accuracy=stat([run.accuracy for run in row]),
                difference=differences.get(first.name),
                c=next((e for run in row for e in run.int8 or () if e.format == "c"), None),
            )


def _by_patch(run: Entry) -> list[Entry]:
    """A run of several patch sizes counts as a variant for each."""
    if not (run.patch_accuracy and run.variant):
        return [run]
    return [
        run.model_copy(
            update={
                "variant": run.variant.model_copy(update={"name": f"{run.name}, at {size}"}),
                "accuracy": accuracy,
                "int8": tuple(export for export in run.int8 or () if export.patch == size),
            }
        )
        for size, accuracy in run.patch_accuracy.items()
    ]


def _pools(runs: list[Entry]) -> tuple[Pooled, ...]:
    quiet = [
        (run.seed, run.latency) for run in runs if run.latency and run.latency.conditions.alone
    ]
    pools = groups(
        quiet, lambda t: (t[1].conditions.hardware, t[1].conditions.threads, t[1].runtime)
    )
    return tuple(
        Pooled(
            seeds=tuple(seed for seed, _ in pool),
            hardware=pool[0][1].conditions.hardware,
            threads=pool[0][1].conditions.threads,
            runtime=pool[0][1].runtime,
            warm_ms=stat([latency.warm.mean_ms for _, latency in pool]),
            unwarmed_ms=stat([latency.unwarmed_ms for _, latency in pool]),
        )
        for pool in sorted(pools, key=len, reverse=True)
    )


def _comparisons(rows: Mapping[tuple[str, str, int], object], runs: bool) -> tuple[Comparison, ...]:
    """`rows` has the scores of each dataset, model and seed."""
    found: list[Comparison] = []
    for metric in get_args(significance.Metric):
        scores = {key: getattr(row, metric) for key, row in rows.items()}
        found += significance.compare(scores, metric, runs)
    return tuple(found)


def _noise(runs: list[Entry]) -> Iterable[NoiseSummary]:
    curves = [(run, run.noise, curve) for run in runs if run.noise for curve in run.noise.curves]
    for group in groups(curves, lambda found: found[2].format):
        run, study, curve = group[0]
        table = np.array([curve.accuracy for _, _, curve in group])
        as_published = run.reproduction and run.dataset.name == "digits" and curve.format == "float"
        yield NoiseSummary(
            dataset=run.dataset.name,
            model=run.model,
            format=curve.format,
            activations=tuple(dict.fromkeys(curve.activations for _, _, curve in group)),
            seeds=tuple(run.seed for run, _, _ in group),
            epochs=study.epochs,
            images=curve.images,
            sigmas=study.sigmas,
            mean=table.mean(0).tolist(),
            sd=table.std(0).tolist(),
            published=noise.PUBLISHED[run.model] if as_published else None,
        )
