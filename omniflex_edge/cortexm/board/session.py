"""What the host asks of the runner, and what each way of not answering means."""

import secrets
import struct
from collections import Counter
from typing import NamedTuple

from omniflex_edge.cortexm.board.link import Link
from omniflex_edge.cortexm.board.runner import PROTOCOL
from omniflex_edge.cortexm.cores import Core
from omniflex_edge.cortexm.stages import UNSTAGED, stage_of
from omniflex_edge.support.errors import UnavailableError

GREETINGS, GREETING_S = 12, 0.5
"""Opening the port restarts some boards, and their boot loaders take a few seconds."""
ANSWER_S = 3.0
_SENDS = 3
_PART_NUMBERS: dict[int, Core] = {
    0xC60: "cortex-m0plus",
    0xC23: "cortex-m3",
    0xC24: "cortex-m4",
    0xC27: "cortex-m7",
    0xD21: "cortex-m33",
    0xD22: "cortex-m55",
    0xD23: "cortex-m85",
}


class Greeting(NamedTuple):
    """What the firmware says of itself."""

    input_bytes: int
    output_count: int
    workspace_bytes: int
    kernels: int
    """As the library's header numbers them."""
    cpuid: int
    timer_hz: int
    cpu_hz: int
    emulated: int
    weights_id: str
    optimized_for: str

    @property
    def core(self) -> Core | None:
        return _PART_NUMBERS.get(self.cpuid >> 4 & 0xFFF)


class Inference(NamedTuple):
    answer: int
    outputs: list[int]
    ticks: int
    stack_bytes: int
    """0 where it cannot be found."""
    stages: dict[str, int]
    """Ticks, from a second run that is slowed by reading the timer."""


class RunnerSession:
    """Greets the runner when it is made."""

    def __init__(self, link: Link) -> None:
        # Answers that an interrupted command left on the line then have other numbers.
        self._link, self._number = link, secrets.randbelow(256)
        self.greeting = self._greet()

    def run(self, image: bytes, paint_bytes: int, seconds: float) -> Inference:
        """Run one image, which may take `seconds`, with `paint_bytes` of the stack watched."""
        link = self._link
        for _ in range(_SENDS):
            self._number = (self._number + 1) % 256
            link.send(b"r", self._number, paint_bytes, image)
            if (
                self._await(b"A", ANSWER_S + link.seconds_for(len(image)), or_damage=True)
                is not None
            ):
                break
        else:
            raise UnavailableError(
                f"the board on {link.name} did not receive an image whole in {_SENDS} tries. "
                "Check the cable; if its firmware drops bytes, lower the baud rate on both sides"
            )
        seconds += ANSWER_S + link.seconds_for(4 * self.greeting.output_count + 2048)
        if (result := self._await(b"R", seconds)) is None:
            raise UnavailableError(
                f"the board on {link.name} took an image, but gave no whole answer in "
                f"{seconds:.0f} s: it has crashed, as from too small a stack, or lost its "
                f"connection{_quoted(link)}"
            )
        return _inference(result, self.greeting.output_count)

    def _greet(self) -> Greeting:
        link = self._link
        for _ in range(GREETINGS):
            link.send(b"h", self._number)
            for kind, _, content in link.receive(GREETING_S + link.seconds_for(100)):
                if kind == b"H":
                    link.noise = b""
                    return _greeting(content)
        advice = "Check the port, and that its firmware calls the runner in the bundle's c/runner/"
        if link.heard():
            advice = f"It runs other firmware, or at another --baud{_quoted(link)}"
        raise UnavailableError(f"no runner answered on {link.name}. {advice}")

    def _await(self, wanted: bytes, seconds: float, or_damage: bool = False) -> bytes | None:
        for kind, number, content in self._link.receive(seconds):
            if kind == b"B":
                raise UnavailableError(
                    f"the board on {self._link.name} was reset during the run: by its button, "
                    f"a watchdog, a fault or a dip in its supply{_quoted(self._link)}"
                )
            if kind == b"E" and or_damage:
                return None
            if kind == wanted and number == self._number:
                return content
        return None


def _quoted(link: Link) -> str:
    return f". It sent {repr(link.heard()[-80:])[1:]}" if link.heard() else ""


def _greeting(content: bytes) -> Greeting:
    texts = content[36:].decode("ascii", "replace").split("\0")
    if content[:4] != struct.pack("<I", PROTOCOL) or len(texts) != 3:
        raise UnavailableError(
            "the board's runner is from another release of omniflex-edge: export and flash it again"
        )
    return Greeting._make((*struct.unpack_from("<8I", content, 4), *texts[:2]))


def _inference(content: bytes, output_count: int) -> Inference:
    answer, ticks, stack_bytes, *outputs = struct.unpack_from(f"<iII{output_count}i", content)
    stages, rest = Counter[str](), content[12 + 4 * output_count :]
    while rest:
        spent, (function, _, rest) = int.from_bytes(rest[:8], "little"), rest[8:].partition(b"\0")
        stages[stage_of(function.decode("ascii", "replace")) or UNSTAGED] += spent
    # The timer wraps on a long run. The stages' sum says how often.
    ticks += 2**32 * max(round((stages.total() - ticks) / 2**32), 0)
    return Inference(answer, outputs, ticks, stack_bytes, dict(stages))
