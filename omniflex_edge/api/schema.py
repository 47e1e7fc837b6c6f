"""`schema`."""

import pkgutil
from typing import Any

from omniflex_edge.api.options import check_choice

DOCUMENTS = {
    "manifest": "store.manifest:Manifest",
    "run": "store.runs:RunRecord",
    "profile": "profiling.timings:ProfileReport",
    "budget": "cortexm.gates:GatedReport",
    "evaluate": "evaluation.results:Evaluation",
    "evaluate-detect": "evaluation.detection:DetectionEvaluation",
    "predict-detect": "evaluation.predictions:Detections",
    "predict": "evaluation.predictions:Predictions",
    "predict-raw": "evaluation.predictions:RawPredictions",
    "fit": "search.results:FitReport",
    "study": "studies.findings:StudyReport",
    "saliency": "studies.findings:SaliencyReport",
    "doctor": "runtimes.installation:Diagnosis",
}


def schema(name: str) -> dict[str, Any]:
    """The JSON Schema of a stored document, or of what a command prints with `--json`."""
    check_choice("schema", name, DOCUMENTS)
    document = pkgutil.resolve_name(f"omniflex_edge.{DOCUMENTS[name]}")
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | document.model_json_schema(mode="serialization")
