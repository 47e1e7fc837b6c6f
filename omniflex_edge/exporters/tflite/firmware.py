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
from omniflex_edge.runtimes.ends import SIGMOID_MARGIN
from omniflex_edge.runtimes.tflite_classifier import TfliteClassifier
from omniflex_edge.support.files import write_text
from omniflex_edge.tflite.read import read

_GOLDEN_IMAGES = 3
# Output steps by which kernel libraries may differ. They round differently, and int8
# activations magnify that more than int16 ones do.
GOLDEN_TOLERANCE = {8: 16, 16: 3}
_FILES = (".h", ".cc", "_ops.h", "_data.cc", "_golden.cc", ".cmake", ".mk")


def write(job: ExportJob, chosen: Candidate, folder: Path) -> None:
    session = TfliteClassifier(chosen.content, reference=True)
    graph = read(chosen.content)
    registrations = cost.registrations(graph)
    least: dict[str, int] = {core: arena.arena_bytes(graph, core) for core in COUNTED_CORES}
    least["host"] = arena.arena_bytes(graph, "host")
    task, prepared = job.model.task, job.model.task.preprocessing
    fields = {
        "name": f"{job.options.name}_tflm",
        "NAME": f"{job.options.name}_tflm".upper(),
        "spec": job.model.origin,
        "class_names": task.class_names,
        "preprocessing": prepared,
        "model": chosen,
        "core": job.options.target.core if job.options.target else "any Cortex-M core",
        "least": least,
        "input": Quantization(prepared.scale, prepared.zero_point - 128),
        "output": PROBABILITIES,
        "ends": session.ends,
        "sigmoid_margin": SIGMOID_MARGIN,
        "operators": [_operator(*pair) for pair in sorted(registrations.items())],
        **_golden(job, session),
        "tolerance": GOLDEN_TOLERANCE[chosen.bits],
    }
    folder.mkdir()
    templates = text.templates(__package__)
    for ending in _FILES:
        source = templates.get_template(f"model{ending}.j2").render(fields)
        (folder / f"{fields['name']}{ending}").write_bytes(source.encode())


def renew_golden(job: ExportJob, model: Path, name: str) -> str:
    """Write only the golden vectors of an earlier export. Returns their path in the bundle."""
    fields = _golden(job, TfliteClassifier(model, reference=True))
    template = text.templates(__package__).get_template("model_golden.cc.j2")
    path, name = f"tflm/{name}_tflm_golden.cc", f"{name}_tflm"
    write_text(job.folder / path, template.render(fields, name=name, NAME=name.upper()))
    return path


def _golden(job: ExportJob, session: TfliteClassifier) -> dict[str, object]:
    golden = job.samples[:_GOLDEN_IMAGES]
    expected = PROBABILITIES.round(session.predict(golden / np.float32(255)))
    return {"golden": golden.ravel(), "expected": expected.ravel(), "golden_count": len(golden)}


def _operator(operator: str, registration: str) -> str:
    """The resolver's call. A registration for one type links less code."""
    words = operator.replace("MATMUL", "MAT_MUL").replace("PADV2", "PAD_V2").split("_")
    method = "".join(word.title() for word in words)
    return (
        f"Add{method}({'' if registration == operator else f'tflite::Register_{registration}()'})"
    )
