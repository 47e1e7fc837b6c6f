"""The parts that a budget is drawn up against: ours in parts/, or a user's TOML file."""

import difflib
import re
import tomllib
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, ConfigDict, Field, ValidationError, field_validator

from omniflex_edge.cortexm.cores import CORES, Core
from omniflex_edge.support.documents import Record, describe
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.files import read_bytes
from omniflex_edge.support.units import parse_size

FORMAT_VERSION = 1
MAX_FILE_BYTES = 64 * 1024
_PARTS = Path(__file__).with_name("parts")


class Target(Record):
    """One microcontroller."""

    model_config = ConfigDict(extra="forbid")

    name: str = Field(min_length=1)
    part: str = ""
    """The maker's name for it."""
    core: Core
    mhz: float = Field(gt=0, le=10_000)
    ram_bytes: int = Field(validation_alias=AliasChoices("ram", "ram_bytes"))
    """The largest contiguous RAM, since an arena cannot be split."""
    flash_bytes: int = Field(validation_alias=AliasChoices("flash", "flash_bytes"))
    external_flash: bool = False
    notes: str = ""
    sources: tuple[str, ...] = ()

    @field_validator("core", mode="before")
    @classmethod
    def _core(cls, value: object) -> str:
        """Data sheets write Cortex-M0+ and Cortex-M4F."""
        short = re.sub(r"arm|cortex|[-_\s]|f$", "", str(value).lower()).replace("+", "plus")
        if f"cortex-{short}" not in CORES:
            raise ValueError(f"{value!r} is not one of {', '.join(CORES)}")
        return f"cortex-{short}"

    @field_validator("mhz", mode="before")
    @classmethod
    def _clock(cls, value: object) -> str:
        """As text, so that `true` is not read as 1, and "80 MHz" is read as 80."""
        return str(value).lower().removesuffix("mhz").strip()

    @field_validator("ram_bytes", "flash_bytes", mode="before")
    @classmethod
    def _size(cls, value: Any) -> int:
        size = parse_size(value)
        if size < 2048:
            raise ValueError(f'{value!r} is only {size} bytes: give a unit, like "256KiB"')
        return size


def builtin() -> list[Target]:
    """The parts that come with the package, by core and then by RAM."""
    parts = (_read(path) for path in _PARTS.glob("*.toml"))
    return sorted(parts, key=lambda part: (CORES.index(part.core), part.ram_bytes, part.name))


def load(name_or_path: str | Path) -> Target:
    """A built-in part by name, or the part that a TOML file describes."""
    path, name = Path(name_or_path), str(name_or_path).strip().lower()
    names = sorted(part.stem for part in _PARTS.glob("*.toml"))
    if name in names:
        return _read(_PARTS / f"{name}.toml")
    if path.suffix.lower() == ".toml" or len(path.parts) > 1 or path.is_file():
        return _read(path)
    close = difflib.get_close_matches(name, names, n=1)
    hint = f" Did you mean {close[0]}?" if close else ""
    raise InputError(
        f"there is no target {str(name_or_path)!r}.{hint} "
        f"Name a TOML file or one of: {', '.join(names)}"
    )


def _read(path: Path) -> Target:
    content = read_bytes(path, MAX_FILE_BYTES)
    try:
        fields = tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    version = fields.pop("format_version", FORMAT_VERSION)
    if str(version) != str(FORMAT_VERSION):
        raise InputError(
            f"{path} has format version {version!r}, and this release reads {FORMAT_VERSION}"
        )
    try:
        return Target.model_validate({"name": path.stem} | fields)
    except ValidationError as error:
        # A misspelt key also leaves one missing, and the misspelling is the better clue.
        extra = [fault["loc"][0] for fault in error.errors() if fault["type"] == "extra_forbidden"]
        keys = ", ".join(key.removesuffix("_bytes") for key in Target.model_fields)
        fault = f"{extra[0]!r} is not a key; the keys are {keys}" if extra else describe(error)
        raise InputError(f"{path} is not a valid target: {fault}") from None
