"""A training's state after an epoch, kept until its run is finished."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from omniflex_edge.models.weights import Floats
from omniflex_edge.store.runs import Epoch
from omniflex_edge.support.arrays import reading_arrays, save_arrays
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.progress import log

_VERSION = 1
_HISTORY = TypeAdapter(tuple[Epoch, ...])


@dataclass(frozen=True)
class Checkpoint:
    history: tuple[Epoch, ...]
    state: list[Floats]
    """The model's variables, then the optimizer's."""
    kept: dict[str, Floats]
    """The weights of the best epoch so far."""

    def save(self, path: Path) -> None:
        arrays = {f"state/{index}": array for index, array in enumerate(self.state)}
        arrays |= {f"kept/{name}": array for name, array in self.kept.items()}
        history = _HISTORY.dump_json(self.history).decode()
        save_arrays(path, {"format_version": _VERSION, "history": history, **arrays})

    @classmethod
    def load(cls, path: Path) -> "Checkpoint | None":
        """None if there is none that can be used, so that training starts again."""
        if not path.exists():
            return None
        try:
            with reading_arrays(path, "a checkpoint") as stored:
                if stored["format_version"] != _VERSION:
                    raise ValueError(f"it has format version {stored['format_version']}")
                return cls(
                    _HISTORY.validate_json(str(stored["history"])),
                    [stored[name] for name in stored if name.startswith("state/")],
                    {name[5:]: stored[name] for name in stored if name.startswith("kept/")},
                )
        except InputError as error:
            log.warning(f"{error}; training starts again.")
            return None
