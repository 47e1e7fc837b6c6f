"""C compilers: the clang inside the ziglang package, or the user's own for Cortex-M."""

import hashlib
import os
import platform
import shutil
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

from omniflex_edge.cortexm.cores import Core
from omniflex_edge.jobs import tools
from omniflex_edge.jobs.process import stopped_after, time_limit
from omniflex_edge.support.errors import UnavailableError
from omniflex_edge.support.files import cache_dir, write_bytes

_ZIG = (sys.executable, "-m", "ziglang")
_LONGER = 3  # than a runtime's limit, since one call compiles all of a model's weights
_CORTEX_FLAGS = ("-std=c99", "-O2", "-g", "-ffreestanding", "-fomit-frame-pointer")


@dataclass(frozen=True)
class Compiler:
    """A compiler for Cortex-M. Make one with `find_compiler`."""

    command: tuple[str, ...]
    description: str

    def compile(self, source: Path, output: Path, core: Core, *flags: str) -> Path:
        command = [*self.command, *self._target(core), *_CORTEX_FLAGS, *flags]
        run([*command, "-c", str(source.absolute()), "-o", str(output)], f"compile {source}")
        return output

    def _target(self, core: Core) -> list[str]:
        helium = core in ("cortex-m55", "cortex-m85")
        if self.command[: len(_ZIG)] == _ZIG:
            cpu = core.replace("-", "_") + "+mve_fp" * helium
            return ["-target", "thumb-freestanding-eabi", f"-mcpu={cpu}"]
        triple = ["--target=arm-none-eabi"] if "clang" in self.description.lower() else []
        return [*triple, "-mthumb", f"-mcpu={core}", f"-mfloat-abi=soft{'fp' * helium}"]


@cache
def find_compiler(cc: str | None = None) -> Compiler:
    """The packaged compiler, or `cc`: the name or path of an arm-none-eabi-gcc or a clang."""
    if cc is None:
        return Compiler((*_ZIG, "cc"), zig_description())
    path = shutil.which(str(Path(cc).expanduser()) if cc.startswith("~") else cc)
    if path is None:
        raise UnavailableError(f"the compiler {cc!r} was not found")
    description = run([path, "--version"], "tell its version").partition("\n")[0].strip()
    if "clang" not in description.lower():
        machine = run([path, "-dumpmachine"], "tell its target").strip()
        if not machine.startswith("arm") or "linux" in machine:
            raise UnavailableError(
                f"{cc} compiles for {machine or 'an unknown target'}, not Cortex-M: "
                "name an arm-none-eabi-gcc or a clang"
            )
    return Compiler((path,), description)


def zig_description() -> str:
    return f"clang in ziglang {metadata.version('ziglang')}"


def link(objects: list[Path], script: Path, output: Path) -> Path:
    """Link Cortex-M objects from any compiler, with no libraries."""
    command = [*_ZIG, "ld.lld", "-T", str(script), *map(str, objects), "-o", str(output)]
    run(command, "link the firmware")
    return output


def host_library(files: dict[str, str]) -> Path:
    """A shared library for this machine from C files given as text. Built once, then cached."""
    # The code suits this very processor, and several machines may share one home folder.
    key = repr((sorted(files.items()), zig_description(), platform.node(), platform.machine()))
    suffix = {"win32": ".dll", "darwin": ".dylib"}.get(sys.platform, ".so")
    path = cache_dir("host") / (hashlib.sha256(key.encode()).hexdigest()[:32] + suffix)
    if not path.exists():
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            for name, text in files.items():
                (folder / name).write_bytes(text.encode())
            flags = ["-O2", "-g0", "-shared", "-fPIC", "-ffreestanding", "-fno-stack-protector"]
            flags += ["-nostdlib"] * (sys.platform == "linux")  # spares zig building a libc
            sources = [str(folder / name) for name in files if name.endswith(".c")]
            built = folder / f"built{suffix}"
            run([*_ZIG, "cc", *flags, *sources, "-o", str(built)], "compile for this machine")
            write_bytes(path, built.read_bytes())
    return path


def run(command: list[str], purpose: str) -> str:
    """A tool's output. If it fails, the error says that it could not `purpose`, and why."""
    tool = "ziglang" if tuple(command[: len(_ZIG)]) == _ZIG else command[0]
    environment = _zig_environment() if tool == "ziglang" else None
    seconds = _LONGER * time_limit()
    try:
        done = tools.run(command, seconds, env=environment)
    except TimeoutError:
        raise UnavailableError(f"{tool} could not {purpose}: it {stopped_after(seconds)}") from None
    except OSError as error:
        raise UnavailableError(f"{tool} could not {purpose}: {error}") from None
    if done.returncode:
        detail = "\n".join(done.stderr.strip().splitlines()[:12])
        raise UnavailableError(f"{tool} could not {purpose}:\n{detail}")
    return done.stdout


def _zig_environment() -> dict[str, str]:
    """zig keeps a cache, by default under the home folder. This puts it inside ours."""
    folder = cache_dir("zig")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UnavailableError(
            f"the cache {folder.parent} cannot be written ({error.strerror}): "
            "set OMNIFLEX_EDGE_CACHE to a folder that can"
        ) from None
    return {"ZIG_GLOBAL_CACHE_DIR": str(folder), "ZIG_LOCAL_CACHE_DIR": str(folder), **os.environ}
