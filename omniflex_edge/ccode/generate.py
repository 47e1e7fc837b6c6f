"""Writing the C library: its source, header, build fragments and self-test."""

import math
from collections.abc import Sequence
from pathlib import Path

from omniflex_edge.ccode import camera, emit, reference
from omniflex_edge.ccode.doubt import template_values
from omniflex_edge.ccode.library import WEIGHTS_ID_DIGITS, Library, LibraryInfo
from omniflex_edge.ccode.model import QuantizedModel
from omniflex_edge.ccode.text import templates
from omniflex_edge.datasets.base import Pixels, Preprocessing
from omniflex_edge.doubt.calibration import Doubt
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.files import write_text

_TEMPLATES = templates("omniflex_edge.ccode")


def write_library(
    quantized: QuantizedModel,
    folder: Path,
    *,
    name: str,
    class_names: Sequence[str],
    preprocessing: Preprocessing,
    golden: Pixels,
    weights_digest: str = "",
    doubt: Doubt | None = None,
) -> None:
    """Write the library, its build fragments, a self-test on the `golden` images, and its data."""
    if not len(golden):
        raise InputError("the self-test needs at least one image")
    info = LibraryInfo(
        name=name,
        class_names=tuple(class_names),
        preprocessing=preprocessing,
        weights_id=weights_digest[:WEIGHTS_ID_DIGITS],
        doubt=doubt or Doubt(),
    )
    library = Library(quantized, info)
    files = sources(library)
    values = {"golden": golden, "expected": reference.logits(quantized, golden)}
    for template, file in {
        "library.cmake": f"{name}.cmake",
        "library.mk": f"{name}.mk",
        "selftest.c": f"selftest/{name}_selftest.c",
        "selftest.h": f"selftest/{name}_selftest.h",
    }.items():
        files[file] = _render(template, name, **values)
    for file, text in files.items():
        write_text(folder / file, text)
    camera.write(folder, name, preprocessing)
    library.save(folder)


def sources(library: Library) -> dict[str, str]:
    """The text of the library's source file and header, by file name."""
    model, info, spec = library.model, library.info, library.model.spec
    description = info.preprocessing.description
    kind = f"{spec.model}{spec.variant_text} with {spec.trunk_text}, {spec.tokens} tokens and"
    if spec.model == "imported":
        kind = "an imported model with"
    summary = f"A classifier: {kind} {spec.classes} classes."
    if spec.backbone:
        summary += f" {spec.backbone.credit}"
    summary = _printable(summary)
    values = {
        "spec": spec,
        "summary": summary,
        "input_bytes": math.prod(spec.input_shape),
        "logit_scale": model.logit_scale,
        "class_names": info.class_names,
        "preprocessing": info.preprocessing,
        "description": _printable(description),
        "weights_id": info.weights_id,
        **template_values(model.logit_scale, info.doubt),
        "workspaces": emit.workspace_bytes(model),
    }
    source, header = library.source_names
    return {
        source: emit.source(model, info.name, summary),
        header: _render("library.h", info.name, **values),
    }


def _printable(text: str) -> str:
    # A backslash, or its trigraph, at the end of a line could join "*" to "/" on the next.
    return "".join(c if c.isascii() and c.isprintable() and c not in "\\?" else " " for c in text)


def _render(template: str, name: str, **values: object) -> str:
    return _TEMPLATES.get_template(f"{template}.j2").render(name=name, NAME=name.upper(), **values)
