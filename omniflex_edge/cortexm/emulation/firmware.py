"""Building the C library into a firmware image, and reading its sizes from the ELF file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from elftools.dwarf.callframe import FDE
from elftools.elf.elffile import ELFFile

from omniflex_edge.cortexm.cores import Core
from omniflex_edge.cortexm.emulation.trace import Trace
from omniflex_edge.cortexm.toolchain import Compiler, link
from omniflex_edge.tasks import Classify
from omniflex_edge.tasks.base import Call

# These repeat harness.c.
IMAGE_ADDRESS = 0x67000000
GUARD_BYTES = 64
PAINT = b"\xa5"

HERE = Path(__file__).parent
_PUSHED_BY_ASSEMBLY = 64


class Symbol(NamedTuple):
    address: int
    size: int


class Execution(NamedTuple):
    """One image's journey through the firmware."""

    answer: int
    outputs: list[int]
    stack_bytes: int
    overran_workspace: bool
    trace: Trace

    @property
    def stages(self) -> dict[str, int]:
        """Instructions, in running order."""
        return self.trace.instructions().stages

    @property
    def instructions(self) -> int:
        return self.trace.instructions().total


@dataclass(frozen=True)
class Firmware:
    path: Path
    core: Core
    entry: str
    sections: dict[str, Symbol]
    contents: dict[int, bytes]
    """What to load, by address."""
    symbols: dict[str, Symbol]
    functions: dict[int, str]
    """By address."""

    @property
    def flash_bytes(self) -> int:
        return self._size(".library") + self._size(".data")

    @property
    def static_bytes(self) -> int:
        return self._size(".data") + self._size(".bss")

    @property
    def workspace_bytes(self) -> int:
        return self.symbols["workspace"].size - GUARD_BYTES

    @property
    def output_type(self) -> str:
        return f"<i{self.symbols['one_output'].size}"

    @property
    def output_count(self) -> int:
        return self.symbols["outputs"].size // self.symbols["one_output"].size

    def stack_bound(self) -> int:
        """All the library's frames together, for when it cannot be run. Nothing in it recurses."""
        start, size = self.sections[".library"]
        with self.path.open("rb") as stream:
            frames = [
                max(row["cfa"].offset for row in entry.get_decoded().table)
                for entry in ELFFile(stream).get_dwarf_info().CFI_entries()
                if isinstance(entry, FDE) and start <= entry["initial_location"] < start + size
            ]
        return sum(frames) + _PUSHED_BY_ASSEMBLY

    def _size(self, section: str) -> int:
        return self.sections[section].size if section in self.sections else 0


def build(
    sources: Sequence[Path],
    header: Path,
    core: Core,
    compiler: Compiler,
    folder: Path,
    flags: Sequence[str] = (),
    call: Call = Classify.CALL,
) -> Firmware:
    """Link `sources` with the harness in `folder`. `header`'s stem is the library's prefix."""
    folder.mkdir(parents=True, exist_ok=True)
    call, prefix = call.named(header.stem), header.stem.upper()
    harness = [
        f'-DHEADER="{header.absolute().as_posix()}"',
        f"-DPREDICT={call.packed}",
        f"-DIN_HEADER={int(call.packed != call.public)}",
        f"-DWORKSPACE_BYTES={prefix}_WORKSPACE_BYTES",
        f"-DOUTPUT={call.type}",
        f"-DOUTPUT_COUNT={call.length}",
    ]
    objects = [compiler.compile(HERE / "harness.c", folder / "harness.o", core, *harness, *flags)]
    for index, source in enumerate(sources):
        objects.append(compiler.compile(source, folder / f"library-{index}.o", core, *flags))
    path = link(objects, HERE / "firmware.ld", folder / "firmware.elf")
    with path.open("rb") as stream:
        elf = ELFFile(stream)
        loaded = [section for section in elf.iter_sections() if section["sh_flags"] & 2]
        symbols = [
            symbol
            for table in elf.iter_sections("SHT_SYMTAB")
            for symbol in table.iter_symbols()  # type: ignore[attr-defined]
        ]
        return Firmware(
            path=path,
            core=core,
            entry=call.packed if call.packed == call.public else "call_predict",
            sections={s.name: Symbol(s["sh_addr"], s["sh_size"]) for s in loaded},
            contents={s["sh_addr"]: s.data() for s in loaded if s["sh_type"] == "SHT_PROGBITS"},
            symbols={s.name: Symbol(s["st_value"] & ~1, s["st_size"]) for s in symbols},
            functions={
                s["st_value"] & ~1: s.name for s in symbols if s["st_info"]["type"] == "STT_FUNC"
            },
        )
