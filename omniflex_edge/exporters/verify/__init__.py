"""Running an export in its real runtime, and judging it as its task would."""

from omniflex_edge.exporters.verify.base import Verifier
from omniflex_edge.exporters.verify.classify import ClassifyVerifier
from omniflex_edge.exporters.verify.detect import DetectVerifier
from omniflex_edge.exporters.verify.raw import RawVerifier

VERIFIERS: dict[str, type[Verifier]] = {
    "classify": ClassifyVerifier,
    "detect": DetectVerifier,
    "raw": RawVerifier,
}
