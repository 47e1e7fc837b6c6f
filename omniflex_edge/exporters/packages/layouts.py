"""Wrapping a bundle's `c/` folder as a package that can be copied out and used by itself."""

import re
from pathlib import Path

from omniflex_edge import __version__
from omniflex_edge.ccode.text import templates
from omniflex_edge.store.manifest import Package
from omniflex_edge.support.files import write_text

_TEMPLATES = templates("omniflex_edge.exporters.packages")

# Each file that a package adds to the sources, with its template.
_FILES: dict[Package, dict[str, str]] = {
    "arduino": {
        "library.properties": "library.properties",
        "examples/SelfTest/SelfTest.ino": "sketch.ino",
    },
    "platformio": {
        "library.json": "library.json",
        "examples/SelfTest/SelfTest.ino": "sketch.ino",
    },
    "zephyr": {
        "zephyr/module.yml": "module.yml",
        "zephyr/Kconfig": "Kconfig",
        "zephyr/CMakeLists.txt": "module.cmake",
        "samples/selftest/CMakeLists.txt": "sample.cmake",
        "samples/selftest/prj.conf": "sample.conf",
        "samples/selftest/src/main.c": "sample.c",
    },
}


def write(package: Package, bundle: Path, name: str) -> str:
    """Wrap the library called `name` in `bundle/c`. Returns the package's path in the bundle."""
    path = f"{package}/omniflex_{name}"
    values = {
        "name": name,
        "NAME": name.upper(),
        # PlatformIO allows only single dashes between the words of a name.
        "slug": "-".join(["omniflex", *re.findall("[a-z0-9]+", name.lower())]),
        "version": __version__,
    }

    def render(template: str) -> str:
        return _TEMPLATES.get_template(f"{template}.j2").render(values)

    files = {file: render(template) for file, template in _FILES[package].items()}
    for file in (f"{name}.c", f"{name}.h", *(f"selftest/{name}_selftest.{x}" for x in "ch")):
        files[f"src/{file}"] = (bundle / "c" / file).read_text(encoding="utf-8")
    files[f"src/{name}.c"] = render("prologue.c") + files[f"src/{name}.c"]
    for file, text in files.items():
        write_text(bundle / path / file, text)
    return path
