"""Wrapping a bundle's `c/` folder as a package that can be copied out and used by itself."""

import io
import re
import zipfile
from itertools import chain
from pathlib import Path

from omniflex_edge import __version__
from omniflex_edge.backends.c.text import templates
from omniflex_edge.exporters import licences
from omniflex_edge.store.formats import Package
from omniflex_edge.support.files import write_bytes, write_text
from omniflex_edge.tasks.model import Model

_TEMPLATES = templates("omniflex_edge.exporters.packages")
_PARTS = ("selftest", "camera", "runner")
"""The library's folders of sources. Not every library has each, and each has an example."""


def write(package: Package, bundle: Path, name: str, model: Model) -> str:
    """Wrap the library called `name` in `bundle/c`. Returns the package's path in the bundle."""
    path, library = f"{package}/omniflex_{name}", bundle / "c"
    sources = {
        part: [f"src/{part}/{file.name}" for file in sorted((library / part).glob("*.[ch]"))]
        for part in _PARTS
        if (library / part).is_dir()
    }
    values = {
        "name": name,
        "NAME": name.upper(),
        # PlatformIO allows only single dashes between the words of a name.
        "slug": "-".join(["omniflex", *re.findall("[a-z0-9]+", name.lower())]),
        "call": model.task.CALL.named(name),
        "task": model.task.kind,
        "version": __version__,
        "sources": sources,
        "licence": licences.expression(model.origin),
    }

    def render(template: str, **more: object) -> str:
        return _TEMPLATES.get_template(f"{template}.j2").render(values | more)

    files = {
        file: (library / file.removeprefix("src/")).read_text(encoding="utf-8")
        for file in (f"src/{name}.c", f"src/{name}.h", *chain(*sources.values()))
    }
    for file in files.keys() & {f"src/{name}.c", f"src/camera/{name}_camera.c"}:
        files[file] = render("prologue.c") + files[file]
    sketches = {
        f"examples/{title}/{title}.ino": f"arduino/{part}.ino"
        for part, title in zip(_PARTS, ("SelfTest", "Camera", "Runner"), strict=True)
        if part in sources
    }
    match package:
        case "arduino":
            added = {"library.properties": "arduino/library.properties"} | sketches
        case "platformio":
            added = {"library.json": "library.json"} | sketches
        case "zephyr":
            added = {f: f for f in ("zephyr/module.yml", "zephyr/Kconfig", "zephyr/CMakeLists.txt")}
            for part in sources:
                added[f"samples/{part}/src/main.c"] = f"zephyr/{part}.c"
                files[f"samples/{part}/CMakeLists.txt"] = render("zephyr/sample.cmake", part=part)
                files[f"samples/{part}/prj.conf"] = render("zephyr/sample.conf", part=part)
        case "cmsis-pack":
            added = {f"omniflex.{name}.pdsc": "pack.pdsc"}
    files |= licences.files(model.origin)
    files |= {file: render(template) for file, template in added.items()}
    for file, text in files.items():
        write_text(bundle / path / file, text)
    if package == "cmsis-pack":
        write_bytes(bundle / path / f"omniflex.{name}.{__version__}.pack", _zipped(files))
    return path


def _zipped(files: dict[str, str]) -> bytes:
    """Without dates, so that the same library gives the same bytes."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for file, text in files.items():
            archive.writestr(zipfile.ZipInfo(file), text, zipfile.ZIP_DEFLATED)
    return stream.getvalue()
