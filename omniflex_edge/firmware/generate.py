"""Writing the C library: its source, header, build fragments and self-test."""

from pathlib import Path

import numpy as np

from omniflex_edge.backends.c.program import Samples
from omniflex_edge.firmware import camera
from omniflex_edge.firmware.library import Library
from omniflex_edge.support.files import write_text

_CHECKSUM_FACTOR = 1000003
_STACK_BYTES = 256


def write_library(library: Library, folder: Path, golden: Samples) -> None:
    """`golden` are the self-test's inputs."""
    program, name = library.program, library.info.name
    task, files = library.info.task, library.sources()
    answers, outputs = task.results(program, golden)
    # The same sum as the self-test's, so that outputs of any size take no flash.
    powers = np.cumprod(np.full(outputs.shape[1], _CHECKSUM_FACTOR, np.uint32), dtype=np.uint32)
    checksums = (outputs.astype(np.uint32) * powers).sum(1, dtype=np.uint32) + answers.astype(
        np.uint32
    )
    values = {
        "golden": golden,
        "checksums": checksums,
        "factor": _CHECKSUM_FACTOR,
        "large": outputs[0].nbytes > _STACK_BYTES,
    }
    for template, file in {
        "library.cmake": f"{name}.cmake",
        "library.mk": f"{name}.mk",
        "selftest.c": f"selftest/{name}_selftest.c",
        "selftest.h": f"selftest/{name}_selftest.h",
    }.items():
        files[file] = library.render(template, **values)
    if task.preprocessing:
        files |= camera.sources(
            name, task.preprocessing, task.pixel_map(program), library.info.optimize
        )
    for file, text in files.items():
        write_text(folder / file, text)
    library.save(folder)
