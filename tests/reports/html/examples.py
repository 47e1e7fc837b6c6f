"""Reports to render: real budgets of small .tflite files, and timings with round values."""

from omniflex_edge.cortexm import gates, targets
from omniflex_edge.cortexm.budget import BudgetReport, Cost, make_row
from omniflex_edge.cortexm.tflm import estimate
from omniflex_edge.models import paper
from omniflex_edge.profiling.timings import Machine, ProfileReport, ProfileRow, Single, Timing, Warm
from omniflex_edge.runtimes.base import RuntimeInfo
from omniflex_edge.tflite import read
from tests.tflite.sketch import Sketch

MARKUP = '<b id="x">=1+1 & "a|b" <img src=x>'


def dense(units=8, then=None):
    sketch = Sketch()
    x = sketch.dense(sketch.dense(sketch.input(1, 8), units), 4)
    if then:
        sketch.unary(then, x)
    return sketch


def tflite(sketch, name="m.tflite", parts=None):
    chosen = [targets.load(part) for part in parts] if parts else targets.builtin()
    return estimate.budget(read.read(sketch.content()), name, chosen)


def library(name="bundle/c", ram=5000, instructions=2_000_000):
    cost = Cost(
        artifact=name,
        engine="c",
        ram_bytes=ram,
        flash_bytes=20_000,
        instructions=instructions,
        cycles=instructions and instructions * 4 // 3,
        source="emulated" if instructions else "estimated",
        stages={"stem": instructions // 4, "scores": instructions * 3 // 4} if instructions else {},
    )
    return BudgetReport(rows=tuple(make_row(cost, part) for part in targets.builtin()))


def gated(*reports, **limits):
    rows = tuple(row for report in reports for row in report.rows)
    models = tuple(model for report in reports for model in report.models)
    return gates.apply(BudgetReport(rows=rows, models=models), gates.Gates(**limits))


def timed(model="hybrid", format="onnx", warm=0.1, macs=10**6, folder="bundle", dataset="digits"):
    """Without a dataset, it is a lone file called `model`."""
    runtime = RuntimeInfo(
        name="onnxruntime" if format == "onnx" else format,
        version="1.0",
        device="cpu",
        provider="CPU",
        threads=1,
    )
    return ProfileRow(
        artifact=f"{folder}/model.{format}" if dataset else model,
        model=model,
        dataset=dataset,
        format=format,
        precision=dataset and ("float32" if format == "onnx" else "int8"),
        parameters=1000,
        paper_macs=macs if dataset else None,
        executed_macs=macs,
        gmacs_per_second=macs and macs / warm / 1e6,
        accuracy=91.5 if dataset else None,
        agreement=99.5 if dataset else None,
        timing=Timing(
            runtime=runtime,
            warm=Warm.of(360, 32, [warm, warm]),
            unwarmed_ms=3 * warm,
            batch1=Single.of([[warm], [warm]]),
            noisy=False,
        ),
        published=paper.results().get((dataset, model)),
    )


def profiled(*rows, budget=None):
    machine = Machine(cpu="A processor", cores=2, gpu=None, system="Linux", versions={"numpy": "2"})
    return ProfileReport(machine=machine, rows=rows, budget=budget or BudgetReport(rows=()))
