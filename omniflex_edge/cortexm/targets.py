"""The parts that a budget is drawn up against: ours in parts/, or a user's TOML file."""

import difflib
import json
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AliasChoices,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from omniflex_edge.cortexm.cores import CORES, Core
from omniflex_edge.support.documents import Record, describe
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.files import read_bytes, write_text
from omniflex_edge.support.units import parse_size

FORMAT_VERSION = 1
MAX_FILE_BYTES = 64 * 1024
_PARTS = Path(__file__).with_name("parts")


Mhz = Annotated[float, Field(gt=0, le=10_000)]


class MeasuredFactor(Record):
    """What `profile --port` found that the C library takes on a board."""

    model_config = ConfigDict(extra="forbid")

    factor: float = Field(gt=0, le=1000)
    """The board's cycles for each counted one, or for each instruction."""
    per: Literal["cycle", "instruction"] = "cycle"
    """Only an M7 and an M55 have the choice. On an M85 it is always the instruction."""
    mhz: Mhz
    source: Literal["measured", "emulated"] = "measured"
    weights: str = ""
    """The id of the model that ran."""


class FlashCache(Record):
    """How a part reads its external flash."""

    model_config = ConfigDict(extra="forbid")

    size: Annotated[
        int,
        BeforeValidator(lambda size: parse_size(f"{size}B" if str(size).isdigit() else size)),
        Field(ge=256),
    ]
    line: int = Field(ge=1, le=4096)
    """The bytes that a miss fetches."""
    clocks: tuple[PositiveInt, PositiveInt]
    """Of the flash, for a line: one that follows the line before, and any other."""
    mhz: Mhz | None = None
    """The flash's clock. Without it, that is half the core's."""
    prefetch: bool = False
    """Whether it can fetch while the core computes."""


class Target(Record):
    """One microcontroller."""

    model_config = ConfigDict(extra="forbid")

    name: str = Field(min_length=1)
    part: str = ""
    """The maker's name for it."""
    boards: tuple[str, ...] = ()
    """Boards that carry it. They name it too."""
    core: Core
    mhz: Mhz
    """The clock that its vendor's SDK starts with."""
    max_mhz: Mhz | None = None
    """Its fastest clock, if firmware has to ask for that."""
    ram_bytes: int = Field(validation_alias=AliasChoices("ram", "ram_bytes"))
    """The largest contiguous RAM, since an arena cannot be split."""
    flash_bytes: int = Field(validation_alias=AliasChoices("flash", "flash_bytes"))
    external_flash: bool = False
    flash_cache: FlashCache | None = None
    slowdown: tuple[float, float] | None = None
    """The least and most by which its memory multiplies the cycles at zero wait states."""
    measured: MeasuredFactor | None = None
    notes: str = ""
    clock_source: str = ""
    """The file of that SDK which sets `mhz`."""
    sources: tuple[str, ...] = ()

    @property
    def fastest_mhz(self) -> float:
        return max(self.mhz, self.max_mhz or 0)

    @field_validator("core", mode="before")
    @classmethod
    def _core(cls, value: object) -> str:
        """Data sheets write Cortex-M0+ and Cortex-M4F."""
        short = re.sub(r"arm|cortex|[-_\s]|f$", "", str(value).lower()).replace("+", "plus")
        if f"cortex-{short}" not in CORES:
            raise ValueError(f"{value!r} is not one of {', '.join(CORES)}")
        return f"cortex-{short}"

    @field_validator("mhz", "max_mhz", mode="before")
    @classmethod
    def _clock(cls, value: object) -> str | None:
        """As text, so that `true` is not read as 1, and "80 MHz" is read as 80."""
        return None if value is None else str(value).lower().removesuffix("mhz").strip()

    @field_validator("slowdown")
    @classmethod
    def _range(cls, value: tuple[float, float] | None) -> tuple[float, float] | None:
        if value and not 1 <= value[0] <= value[1] <= 1000:
            raise ValueError("give the least and the most, both from 1 to 1,000, like [1.1, 1.5]")
        return value

    @field_validator("ram_bytes", "flash_bytes", mode="before")
    @classmethod
    def _size(cls, value: Any, info: ValidationInfo) -> int:
        """Parts with 2 or 4 KiB of RAM exist, but `flash = 2048` means KiB."""
        bare = str(value).strip().isdigit()
        size = parse_size(f"{value}B" if bare else value)
        if size < 2048 or (bare and size <= 4096 and info.field_name == "flash_bytes"):
            raise ValueError(f'{value!r} is only {size} bytes: give a unit, like "256KiB"')
        return size


def builtin() -> list[Target]:
    """The parts that come with the package, by core and then by RAM."""
    parts = (_read(path) for path in _PARTS.glob("*.toml"))
    return sorted(parts, key=lambda part: (CORES.index(part.core), part.ram_bytes, part.name))


def load(name_or_path: str | Path) -> Target:
    """A built-in part by its name or a board's, or the part that a TOML file describes."""
    path, name = Path(name_or_path), str(name_or_path).strip().lower()
    names = sorted(part.stem for part in _PARTS.glob("*.toml"))
    if name in names:
        return _read(_PARTS / f"{name}.toml")
    if path.suffix.lower() == ".toml" or len(path.parts) > 1 or path.is_file():
        return _read(path)
    aliases = {
        _plain(alias): (alias, part)
        for part in builtin()
        for alias in (part.part, *part.boards, part.name)
    }
    if _plain(name) in aliases:
        return aliases[_plain(name)][1]
    close = difflib.get_close_matches(_plain(name), aliases, n=1)
    hint = f" Did you mean {aliases[close[0]][0]}?" if close else ""
    raise InputError(
        f"there is no target {str(name_or_path)!r}.{hint} "
        f"Name a TOML file, a board that `targets` lists, or one of: {', '.join(names)}"
    )


def save(target: Target, path: Path) -> None:
    """Write a target file."""
    fields = {"format_version": FORMAT_VERSION} | target.model_dump(exclude_defaults=True)
    lines = [
        f"{key.removesuffix('_bytes')} = {_toml(value)}"
        for key, value in fields.items()
        if key != "measured"
    ]
    text = "\n".join([*lines, ""]).replace("\x7f", "\\u007f")
    write_text(path, text + (_table(target.measured) if target.measured else ""))


def add_measurement(path: Path, measured: MeasuredFactor) -> None:
    """Replace the `[measured]` table of a target file. The rest stays as its author wrote it."""
    text = path.read_text(encoding="utf-8-sig")
    text = re.split(r"(?m)^\s*\[\s*measured\s*\]", text)[0].rstrip() + "\n" + _table(measured)
    try:
        tomllib.loads(text)
    except ValueError:
        raise InputError(
            f"{path} has a `measured` key that cannot be replaced: remove it"
        ) from None
    write_text(path, text)


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(each)}" for key, each in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)


def _table(measured: MeasuredFactor) -> str:
    return "\n[measured]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in measured)


def _plain(name: str) -> str:
    """People write Arduino Nano 33 BLE, nano-33-ble and arduino_nano_33_ble for one board."""
    return re.sub(r"^(arduino|raspberrypi|rpi)", "", re.sub(r"[\W_]", "", name.lower()))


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
    if isinstance(measured := fields.get("measured"), dict):
        measured.setdefault("per", "instruction")
    try:
        return Target.model_validate({"name": path.stem} | fields)
    except ValidationError as error:
        # A misspelt key also leaves one missing, and the misspelling is the better clue.
        fault = describe(error)
        if extra := [each["loc"] for each in error.errors() if each["type"] == "extra_forbidden"]:
            tables: dict[object, type[Record]] = {
                "measured": MeasuredFactor,
                "flash_cache": FlashCache,
            }
            known = (tables[extra[0][0]] if len(extra[0]) > 1 else Target).model_fields
            keys = ", ".join(key.removesuffix("_bytes") for key in known)
            fault = f"{'.'.join(map(str, extra[0]))!r} is not a key; the keys are {keys}"
        raise InputError(f"{path} is not a valid target: {fault}") from None
