"""Libraries that let the real onnxruntime-gpu open sessions and place nodes without a GPU."""

import mmap
import re
import subprocess
from pathlib import Path

from elftools.elf.elffile import ELFFile

SOURCE = Path(__file__).with_suffix(".c")


def build(provider, folder):
    """Write to `folder` every CUDA library that the file `provider` links to or opens."""
    with provider.open("rb") as stream:
        elf = ELFFile(stream)
        # It links to most functions, and looks cuDNN's up by names that it holds as constants.
        with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
            text = b"".join(
                content[s["sh_offset"] : s["sh_offset"] + s["sh_size"]]
                for s in map(elf.get_section_by_name, (".dynstr", ".rodata"))
            )
    words = {w.decode() for w in re.findall(rb"\0((?:__|lib)?cu[\w.]+)(?=\0)", text)}
    words |= {word.removeprefix("__") for word in words}  # A linker stores a common tail once.
    functions = {word for word in words if re.fullmatch(r"(__)?cu[a-z]*[A-Z]\w+", word)}
    stubs = "".join(f"__attribute__((weak)) long {name}() {{ return 0; }}\n" for name in functions)
    (folder / "stubs.c").write_text(stubs)
    subprocess.run(["cc", "-w", "-fPIC", "-c", SOURCE, "stubs.c"], cwd=folder, check=True)
    for name in {word for word in words if word.startswith("libcu")} | {"libcudnn.so.9"}:
        (folder / "versions").write_text(f"{name} {{ global: *; }};")
        flags = ["-shared", f"-Wl,-soname,{name},--version-script,versions", "-o", name]
        subprocess.run(["cc", *flags, f"{SOURCE.stem}.o", "stubs.o"], cwd=folder, check=True)
