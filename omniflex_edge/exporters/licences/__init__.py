"""The licence of the generated code, and the licence and notice of weights that others trained."""

from importlib import resources

from omniflex_edge.models.spec import ModelSpec

CODE = "MIT"


def files(spec: ModelSpec) -> dict[str, str]:
    """The texts that go wherever the model goes, by file name."""
    notice = f"omniflex-edge generated this code. Its licence is {CODE}: see LICENSE.txt.\n"
    found = {"LICENSE.txt": _text(CODE)}
    if backbone := spec.backbone:
        notice += f"\n{backbone.credit}\n"
        if backbone.licence:
            found["LICENSE-weights.txt"] = _text(backbone.licence)
            notice += "See LICENSE-weights.txt. They were changed: cut short, trained further and "
            notice += "converted.\n"
        else:
            notice += "If others trained any part of them, add their licence and notice.\n"
    return found | {"NOTICE.txt": notice}


def expression(spec: ModelSpec) -> str:
    """In SPDX's terms, for a package's description."""
    weights = spec.backbone.licence if spec.backbone else None
    return f"{CODE} AND {weights}" if weights else CODE


def _text(licence: str) -> str:
    return resources.files(__package__).joinpath(f"{licence}.txt").read_text(encoding="utf-8")
