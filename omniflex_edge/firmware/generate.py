"""Writing the C library: its source, header, build fragments and self-test."""

from pathlib import Path

from omniflex_edge.backends.c.program import Samples
from omniflex_edge.firmware import camera
from omniflex_edge.firmware.library import Library
from omniflex_edge.support.files import write_text


def write_library(library: Library, folder: Path, golden: Samples) -> None:
    """`golden` are the self-test's inputs."""
    program, name = library.program, library.info.name
    files, values = library.sources(), {"golden": golden, "expected": program.run(golden)}
    for template, file in {
        "library.cmake": f"{name}.cmake",
        "library.mk": f"{name}.mk",
        "selftest.c": f"selftest/{name}_selftest.c",
        "selftest.h": f"selftest/{name}_selftest.h",
    }.items():
        files[file] = library.render(template, **values)
    for file, text in (files | camera.sources(name, library.info.task.preprocessing)).items():
        write_text(folder / file, text)
    library.save(folder)
