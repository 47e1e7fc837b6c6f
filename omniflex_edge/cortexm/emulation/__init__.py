"""What the C library costs on a Cortex-M core, found by running its compiled code."""

from omniflex_edge.cortexm.emulation.measurement import Measurement, measure

__all__ = ["Measurement", "measure"]
