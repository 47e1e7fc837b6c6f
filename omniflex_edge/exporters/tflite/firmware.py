"""`tflm/`: the sources that put `model.tflite` into a TFLite Micro firmware."""

from pathlib import Path

import numpy as np

from omniflex_edge.backends.c import text
from omniflex_edge.backends.tflite.operators import PROBABILITIES
from omniflex_edge.cortexm.cores import COUNTED_CORES
from omniflex_edge.cortexm.tflm import arena, cost
from omniflex_edge.exporters.job import ExportJob
from omniflex_edge.exporters.tflite.planning import Candidate
from omniflex_edge.graph import Quantization
from omniflex_edge.graph.arrays import split
from omniflex_edge.runtimes.signature import SIGMOID_MARGIN
from omniflex_edge.runtimes.tflite import TfliteSession, stored
from omniflex_edge.runtimes.tflite_classifier import TfliteClassifier
from omniflex_edge.store.manifest import TensorInfo
from omniflex_edge.support.files import write_text
from omniflex_edge.tasks.base import real
from omniflex_edge.tflite.read import read

_GOLDEN_IMAGES, _GOLDEN_VALUES = 3, 256
# Output steps by which kernel libraries may differ. They round differently, and int8
# activations magnify that more than int16 ones do.
GOLDEN_TOLERANCE = {8: 16, 16: 3}
_FILES = (".h", ".cc", "_ops.h", "_data.cc", "_golden.cc", ".cmake", ".mk")


def write(job: ExportJob, chosen: Candidate, folder: Path) -> None:
    graph, name = read(chosen.content), f"{job.options.name}_tflm"
    least: dict[str, int] = {core: arena.arena_bytes(graph, core) for core in COUNTED_CORES}
    least["host"] = arena.arena_bytes(graph, "host")
    fields = _task_fields(job, chosen.content) | {
        "name": name,
        "NAME": name.upper(),
        "spec": job.model.origin,
        "model": chosen,
        "core": job.options.target.core if job.options.target else "any Cortex-M core",
        "least": least,
        "operators": [_operator(*pair) for pair in sorted(cost.registrations(graph).items())],
        "tolerance": GOLDEN_TOLERANCE[chosen.bits],
    }
    folder.mkdir()
    templates = text.templates(__package__)
    for ending in _FILES:
        source = templates.get_template(f"model{ending}.j2").render(fields)
        (folder / f"{name}{ending}").write_bytes(source.encode())


def renew_golden(job: ExportJob, model: Path, name: str) -> str:
    """Write only the golden vectors of an earlier export. Returns their path in the bundle."""
    fields = _task_fields(job, model.read_bytes())
    template = text.templates(__package__).get_template("model_golden.cc.j2")
    path, name = f"tflm/{name}_tflm_golden.cc", f"{name}_tflm"
    write_text(job.folder / path, template.render(fields, name=name, NAME=name.upper()))
    return path


def _task_fields(job: ExportJob, content: bytes) -> dict[str, object]:
    task = job.model.task
    if task.kind != "classify":
        return {"task": task, **_raw_fields(job, content)}
    session, golden = TfliteClassifier(content, reference=True), job.samples[:_GOLDEN_IMAGES]
    return {
        "task": task,
        "class_names": task.class_names,
        "preprocessing": task.preprocessing,
        "input": Quantization(task.preprocessing.scale, task.preprocessing.zero_point - 128),
        "output": PROBABILITIES,
        "ends": session.ends,
        "sigmoid_margin": SIGMOID_MARGIN,
        "golden": golden.ravel(),
        "expected": PROBABILITIES.round(session.predict(real(golden))).ravel(),
        "golden_count": len(golden),
    }


def _raw_fields(job: ExportJob, content: bytes) -> dict[str, object]:
    """One golden input, and the start of each output as it is stored."""
    session, (inputs, outputs) = TfliteSession(content, reference=True), describe(content)
    given = split(real(job.samples[:1]), [end.sample for end in job.model.ends.inputs])
    found = [
        stored(y, end).ravel()
        for y, end in zip(session.run_all(*given), session.details[1], strict=True)
    ]
    return {
        "sides": {"Input": inputs, "Output": outputs},
        "golden": list(zip(inputs, map(stored, given, session.details[0]), strict=True)),
        "expected": [(end, y[:_GOLDEN_VALUES]) for end, y in zip(outputs, found, strict=True)],
        "steps": [{"float32": np.ptp(y) / 255, "int16": 256}.get(y.dtype.name, 1) for y in found],
        "golden_count": 1,
    }


def describe(content: bytes) -> tuple[list[TensorInfo], list[TensorInfo]]:
    """A file's inputs and outputs."""
    inputs, outputs = (
        [
            TensorInfo(
                name=end["name"],
                shape=end["shape"].tolist(),
                dtype=np.dtype(end["dtype"]).name,
                scale=end["quantization"][0] or None,
                zero_point=end["quantization"][1] if end["quantization"][0] else None,
            )
            for end in ends
        ]
        for ends in TfliteSession(content, reference=True).details
    )
    return inputs, outputs


def _operator(operator: str, registration: str) -> str:
    """The resolver's call. A registration for one type links less code."""
    words = operator.replace("MATMUL", "MAT_MUL").replace("PADV2", "PAD_V2").split("_")
    method = "".join(word.title() for word in words)
    return (
        f"Add{method}({'' if registration == operator else f'tflite::Register_{registration}()'})"
    )
