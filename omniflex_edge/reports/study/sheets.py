"""A study as rows of CSV. None is an empty cell."""

from omniflex_edge.studies.findings import INTEGER_FORMATS, Entry, StudyReport, Summary

Row = dict[str, object]


def results(report: StudyReport) -> list[Row]:
    """A row for each run of the main grid."""
    return [_run(run) for run in report.runs]


def _run(run: Entry) -> Row:
    latency, trained = run.latency, run.trained
    row: Row = {
        "dataset": run.dataset.name,
        "model": run.model,
        "seed": run.seed,
        "accuracy": run.accuracy,
        "f1": run.f1,
        "epochs": run.epochs,
        "reproduction": run.reproduction,
        "subset": run.dataset.subset,
        "parameters": run.parameters,
        "train_s": run.train_seconds,
        "train_hardware": trained.hardware if trained else run.device,
        "train_alone": trained and trained.alone,
        "warm_ms": latency and latency.warm.mean_ms,
        "warm_sd_ms": latency and latency.warm.sd_ms,
        "unwarmed_ms": latency and latency.unwarmed_ms,
        "latency_hardware": latency and latency.conditions.hardware,
        "latency_threads": latency and latency.conditions.threads,
        "latency_alone": latency and latency.conditions.alone,
        "target": run.int8[0].cost.target if run.int8 else None,
        "export_images": run.int8[0].images if run.int8 else None,
        "export_float_accuracy": run.int8[0].float_accuracy if run.int8 else None,
    }
    for format in INTEGER_FORMATS:
        export = next((found for found in run.int8 or () if found.format == format), None)
        for name in ("activations", "accuracy", "agreement"):
            row[f"{format}_{name}"] = export and getattr(export, name)
        for name in ("ram_bytes", "flash_bytes", "instructions", "fits"):
            row[f"{format}_{name}"] = export and getattr(export.cost, name)
        row[f"{format}_cost_source"] = export and export.cost.sources.instructions
    return row | {"run": run.run, "latency_runtime": latency and latency.runtime}


def summary(report: StudyReport) -> list[Row]:
    return [_summary(found) for found in report.summaries]


def _summary(found: Summary) -> Row:
    pool, published = found.latencies[0] if found.latencies else None, found.published
    row: Row = {
        "dataset": found.dataset,
        "model": found.model,
        "seeds": len(found.seeds),
        "epochs": found.epochs,
        "reproduction": found.reproduction,
        "parameters": found.parameters,
    }
    for name, ours, column in (
        ("accuracy", found.accuracy, "accuracy"),
        ("f1", found.f1, "f1"),
        ("warm_ms", pool.warm_ms if pool else None, "t4_warm_ms"),
        ("unwarmed_ms", pool.unwarmed_ms if pool else None, "t4_unwarmed_ms"),
        ("train_s", found.train_seconds, "train_s"),
    ):
        theirs = getattr(published, column) if published else None
        comparable = name != "train_s" or found.trained_alone
        row |= {
            name: ours and ours.mean,
            f"{name}_sd": ours and ours.sd,
            f"{name}_published": theirs,
            f"{name}_difference": ours.mean - theirs if ours and theirs and comparable else None,
        }
    return row | {
        "train_alone": found.trained_alone,
        "latency_seeds": len(pool.seeds) if pool else 0,
        "latency_hardware": pool and pool.hardware,
        "latency_runtime": pool and pool.runtime,
    }


def wilcoxon(report: StudyReport) -> list[Row]:
    sources = {"measured": report.comparisons, "published": report.published_comparisons}
    return [{"source": name} | test.model_dump() for name in sources for test in sources[name]]


def noise(report: StudyReport) -> list[Row]:
    return [
        {
            "dataset": curve.dataset,
            "model": curve.model,
            "format": curve.format,
            "activations": "/".join(curve.activations),
            "epochs": curve.epochs,
            "seeds": len(curve.seeds),
            "images": curve.images,
            "sigma": sigma,
            "accuracy": curve.mean[index],
            "accuracy_sd": curve.sd[index],
            "accuracy_published": curve.published[index] if curve.published else None,
        }
        for curve in report.noise
        for index, sigma in enumerate(curve.sigmas)
    ]
