"""Judging a raw model's export by each output's error, against how much that output varies."""

from collections.abc import Sequence

import numpy as np

from omniflex_edge.exporters.job import Written
from omniflex_edge.exporters.verify import diagnosis
from omniflex_edge.exporters.verify.base import REFERENCES, Verifier
from omniflex_edge.graph import Floats
from omniflex_edge.graph.arrays import split
from omniflex_edge.graph.signature import TensorSpec
from omniflex_edge.runtimes.loading import open_tflite
from omniflex_edge.store.formats import Format
from omniflex_edge.store.manifest import OutputError, Verification
from omniflex_edge.support.progress import log

MOST_ERROR = 0.2
"""Of an output's spread."""
_KERNELS_DIFFER = 1.5
"""A quantized file's output may also be so many times as far off as LiteRT's own kernels differ."""


def output_errors(
    ends: Sequence[TensorSpec], found: Floats, expected: Floats, steps: Sequence[float | None] = ()
) -> tuple[OutputError, ...]:
    shapes, errors = [(end.size,) for end in ends], []
    for number, (ours, theirs) in enumerate(
        zip(split(found, shapes), split(expected, shapes), strict=True)
    ):
        off, step = np.abs(ours - theirs.astype(np.float64)), (*steps, *[None] * len(ends))[number]
        errors.append(
            OutputError(
                name=ends[number].name,
                rms=np.sqrt(np.square(off).mean()),
                largest=off.max(),
                spread=np.sqrt(theirs.astype(np.float64).var(0).mean()),
                steps=step and round(off.max() / step, 2),
            )
        )
    return tuple(errors)


class RawVerifier(Verifier):
    def judge(
        self,
        format: Format,
        written: Written,
        result: Verification,
        found: Floats,
        expected: Floats,
        is_rounded: bool,
    ) -> Verification:
        job, ends = self.job, self.job.model.ends.outputs
        errors = output_errors(ends, found, expected, [output.scale for output in written.outputs])
        if not is_rounded:
            return result.model_copy(update={"outputs": errors})
        allowed, is_quantized = (
            [MOST_ERROR * error.spread for error in errors],
            bool(job.model.network.quantization),
        )
        if file := job.provenance.tflite:
            plain = self.predict(
                "running plain kernels", open_tflite(file, job.model.task, True).predict
            )
            allowed = np.maximum(
                allowed, [_KERNELS_DIFFER * e.rms for e in output_errors(ends, plain, expected)]
            ).tolist()
        faults = [
            f"the {format} export's output {error.name} is off by {error.share:.0%} of its spread "
            f"on {result.images} inputs, against {REFERENCES[result.reference]}, and the limit "
            f"is {MOST_ERROR:.0%}"
            for error, most in zip(errors, allowed, strict=True)
            if error.rms > most and error.spread and not (is_quantized and (error.steps or 0) < 1.5)
        ]
        # A quantized file's own rounding is in its reference too.
        layers = () if is_quantized else written.layer_errors()
        if faults:
            log.warning("\n".join([f"Warning: {faults[0]}.", *diagnosis.layer_lines(layers)]))
        return result.model_copy(
            update={"outputs": errors, "layer_errors": layers, "faults": tuple(faults)}
        )
