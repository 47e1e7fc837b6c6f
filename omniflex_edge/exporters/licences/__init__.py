"""The licence of the generated code, and the licence and notice of weights that others trained."""

from importlib import resources

from omniflex_edge.tasks.model import Origin

CODE = "MIT"


def files(origin: Origin) -> dict[str, str]:
    """The texts that go wherever the model goes, by file name."""
    notice = f"omniflex-edge generated this code. Its licence is {CODE}: see LICENSE.txt.\n"
    found = {"LICENSE.txt": _text(CODE)}
    if origin.credit:
        notice += f"\n{origin.credit}\n"
        if origin.licence:
            found["LICENSE-weights.txt"] = _text(origin.licence)
            notice += "See LICENSE-weights.txt. They were changed: cut short, trained further and "
            notice += "converted.\n"
        else:
            notice += "If others trained any part of them, add their licence and notice.\n"
    return found | {"NOTICE.txt": notice}


def expression(origin: Origin) -> str:
    """In SPDX's terms, for a package's description."""
    return f"{CODE} AND {origin.licence}" if origin.licence else CODE


def _text(licence: str) -> str:
    return resources.files(__package__).joinpath(f"{licence}.txt").read_text(encoding="utf-8")
