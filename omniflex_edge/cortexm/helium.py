"""The instructions that Armv8.1-M adds, decoded as far as their timing on a Cortex-M55 needs.

The encodings are those of Arm's architecture manual. Pipes and latencies are LLVM's.
"""

from functools import lru_cache
from typing import Literal, NamedTuple

Pipe = Literal["memory", "integer", "multiply", "control", "scalar"]


class Decoded(NamedTuple):
    name: str
    """Of the commonest in its family."""
    pipe: Pipe
    latency: int
    results: tuple[str, ...]
    inputs: tuple[str, ...]
    busy: int
    """Cycles for which it holds its pipe. Each two beats of a vector take one."""
    offsets: tuple[str, ...] = ()
    """The vector that a gather or scatter takes its addresses from."""


# The first pattern that matches counts. Letters mark the registers: d, n and m are vectors, and
# R, S and T scalar. E is an even scalar register.
_FORMS: tuple[tuple[str, str, Pipe, int, str, str], ...] = (
    # pattern                                   name       pipe      latency  results  inputs
    ("11110000 00001111 11100000 00000001", "lctp", "scalar", 1, "", ""),
    ("11110000 00..1111 1100.... .......1", "le", "scalar", 1, "", ""),
    ("11110000 00..RRRR 11101000 00000001", "vctp", "control", 1, "", "R"),
    ("11110000 0...RRRR 11100000 00000001", "dls", "scalar", 1, "", "R"),
    ("11110000 0...RRRR 1100.... .......1", "wls", "scalar", 1, "", "R"),
    ("11101010 0101RRRR 10..SSSS ....TTTT", "csel", "scalar", 1, "S", "RT"),
    ("11101010 0101RRRR ........ ....11.1", "asrl", "scalar", 2, "R", "R"),
    ("111.1100 0.0..... ....1... ........", "vmov", "multiply", 1, "", ""),
    ("111.1100 1.01RRRR ddd0111. ....mmm.", "gather", "memory", 2, "d", "R"),
    ("111.1100 1.00RRRR ddd0111. ....mmm.", "scatter", "memory", 1, "", "Rd"),
    ("11111101 ...1mmm0 ddd1111. ........", "gather", "memory", 2, "d", ""),
    ("11111101 ...0mmm0 ddd1111. ........", "scatter", "memory", 1, "", "d"),
    ("111.110. ...1RRRR ddd1111. ........", "vldr", "memory", 1, "d", "R"),
    ("111.110. ...0RRRR ddd1111. ........", "vstr", "memory", 1, "", "Rd"),
    ("111.110. .0.1.RRR ddd0111. ........", "vldr", "memory", 1, "d", "R"),
    ("111.110. .0.0.RRR ddd0111. ........", "vstr", "memory", 1, "", "Rd"),
    ("11101101 ..0.RRRR ....1... ........", "fldr", "memory", 1, "", "R"),
    ("1110110. ....RRRR ....101. ........", "vldm", "memory", 1, "", "R"),
    ("111.1111 0...nnn0 ddd01001 ...1mmm0", "vmul", "multiply", 2, "d", "nm"),
    ("111.1111 0...nnn0 ddd01011 ...0mmm0", "vqdmulh", "multiply", 2, "d", "nm"),
    ("111.1111 0...nnn0 ddd0010. .1.1mmm0", "vqshl", "integer", 2, "d", "nm"),
    ("111.1111 0...nnn0 ddd00101 .1.0mmm0", "vrshl", "integer", 2, "d", "nm"),
    ("111.1111 0...nnn0 ddd0.... ....mmm0", "vadd", "integer", 1, "d", "nm"),
    ("111.1111 1.000... ddd0.... 01.1....", "vmovi", "multiply", 2, "d", ""),
    ("111.1111 1....... ddd00010 01.1mmm0", "vrshr", "integer", 2, "d", "m"),
    ("111.1111 1....... ddd0011. 01.1mmm0", "vqshl", "integer", 2, "d", "m"),
    ("111.1111 1....... ddd0.... ....mmm0", "vshr", "integer", 1, "d", "m"),
    ("11101110 1.10ddd0 RRRR1011 .0.10000", "vdup", "integer", 1, "d", "R"),
    ("11101110 ...1.... RRRR101. ...1....", "vmov", "multiply", 1, "R", ""),
    ("11101110 ........ ....101. ........", "vmov", "multiply", 1, "", ""),
    ("11111110 0.110001 ...01111 01001101", "vpst", "control", 1, "", ""),
    ("11111110 0.11nnn1 ddd01111 .0.0mmm1", "vpsel", "integer", 1, "d", "nm"),
    ("111.1110 0...nnn1 ddd.1111 .110111.", "vidup", "integer", 1, "d", ""),
    ("11111110 0...nnn1 ....1111 ........", "vcmp", "multiply", 1, "", "n"),
    ("111.1110 0.11..11 ddd.1110 10.0mmm1", "vmaxa", "integer", 1, "d", "dm"),
    ("111.1110 0.11..01 ddd.1110 00.0mmm1", "vshll", "integer", 1, "d", "m"),
    ("111.1110 0.11...1 ddd.1110 .0.0mmm1", "vqmovn", "integer", 3, "d", "dm"),
    ("111.1110 0...nnn. ddd.1110 .0.0mmm.", "vmull", "multiply", 2, "d", "nm"),
    ("111.1110 0.11...1 ddd11110 0110RRRR", "vshl", "integer", 1, "d", "dR"),
    ("111.1110 0.11...1 ddd11110 1110RRRR", "vqshl", "integer", 2, "d", "dR"),
    ("111.1110 0...nnn1 ddd.1110 .100RRRR", "vmla", "multiply", 2, "d", "dnR"),
    ("111.1110 0...nnn. ddd.1110 .1.0RRRR", "vmul", "multiply", 2, "d", "nR"),
    ("111.1110 0...nnn. ddd.1111 .1.0RRRR", "vadd", "integer", 1, "d", "nR"),
    ("111.1110 0...nnn. ddd.1111 .0.0mmm.", "vcadd", "integer", 1, "d", "nm"),
    ("111.1110 1.1..... ddd.1111 01.0mmm0", "vmovl", "integer", 1, "d", "m"),
    ("111.1110 1.0..... ddd.1111 .1.0mmm.", "vqshrn", "integer", 3, "d", "dm"),
    ("111.1110 1110...0 RRRR1111 .000mmm0", "vmaxv", "integer", 3, "R", "Rm"),
    ("111.1110 1111..01 EEE01111 00.0mmm0", "vaddv", "multiply", 2, "E", "m"),
    ("111.1110 1...nnn. EEE.111. .0.0mmm.", "vmladav", "multiply", 2, "E", "nm"),
    ("111.11.. ........ ........ ........", "unknown", "multiply", 2, "", ""),
)  # fmt: skip
_SCALARS = (*(f"r{number}" for number in range(9)), "sb", "sl", "fp", "ip", "sp", "lr", "pc")
"""As Capstone names them."""
_ONE_CYCLE = ("vmov", "fldr", "vctp", "vpst")


@lru_cache(maxsize=2**14)
def decode(code: bytes) -> Decoded | None:
    """Four bytes. None if they are an instruction of Armv7-M's integer set."""
    bits = f"{code[1]:08b}{code[0]:08b}{code[3]:08b}{code[2]:08b}"
    for spaced, name, pipe, latency, results, inputs in _FORMS:
        pattern = spaced.replace(" ", "")
        if all(wanted == bit for wanted, bit in zip(pattern, bits, strict=True) if wanted in "01"):
            busy = 1 if pipe == "scalar" or name in _ONE_CYCLE else 2
            offsets = "m" if name in ("gather", "scatter") else ""
            written, read, addresses = (
                tuple(_register(pattern, bits, letter) for letter in letters)
                for letters in (results, inputs, offsets)
            )
            if name == "vldm":  # or VSTM, VPUSH or VPOP, of so many words
                busy = -(-code[2] // 2)
            return Decoded(name, pipe, latency, written, read, busy, addresses)
    return None


def _register(pattern: str, bits: str, letter: str) -> str:
    number = int("".join(bit for mark, bit in zip(pattern, bits, strict=True) if mark == letter), 2)
    return f"q{number}" if letter.islower() else _SCALARS[2 * number if letter == "E" else number]
