"""Which large model teaches, and where its files come from."""

import json
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from omniflex_edge.datasets.checks import parsing
from omniflex_edge.support import files
from omniflex_edge.support.errors import InputError, UnavailableError, one_line
from omniflex_edge.support.progress import log

DEFAULT, _REVISION = "facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"
_CONFIG, _WEIGHTS = "config.json", "model.safetensors"
_MAX_BYTES = 2 * 2**30


@dataclass(frozen=True)
class TeacherWeights:
    cache_key: str
    heads: int
    epsilon: float
    arrays: dict[str, np.ndarray]
    """Under the names that the makers' file gives them."""


@dataclass(frozen=True)
class Teacher:
    name: str
    local: Path | None = None
    revision: str | None = None

    @classmethod
    def named(cls, choice: str | os.PathLike[str] | None) -> "Teacher":
        """A folder, or a Hugging Face name, with `@REVISION` after it if need be."""
        text = DEFAULT if choice is None else os.fspath(choice)
        if (folder := Path(text).expanduser()).is_dir():
            for name in (_CONFIG, _WEIGHTS):
                files.check_file(folder / name, _MAX_BYTES)
            return cls(folder.resolve().name, folder)
        if not (match := re.fullmatch(r"(\w[\w.-]*/\w[\w.-]*)(?:@([\w.-]+))?", text)):
            raise InputError(f"the teacher {text!r} is neither a folder nor a name like {DEFAULT}")
        return cls(match[1], revision=match[2] or (_REVISION if match[1] == DEFAULT else None))

    @cached_property
    def identity(self) -> str:
        """Equal for equal weights. A pinned teacher's needs no download."""
        if self.revision and re.fullmatch("[0-9a-f]{40}", self.revision):
            return self.revision
        return "".join(files.sha256(self._folder / name)[:20] for name in (_CONFIG, _WEIGHTS))

    def weights(self) -> TeacherWeights:
        from safetensors.numpy import load_file

        config, weights = self._folder / _CONFIG, self._folder / _WEIGHTS
        with parsing(config, "a model's settings"):
            settings = json.loads(files.read_bytes(config, 2**20))
            if settings.get("model_type") != "dinov2" or settings.get("use_swiglu_ffn"):
                raise InputError(f"the teacher {self.name} is not DINOv2 small, base or large")
            heads, epsilon = settings["num_attention_heads"], settings.get("layer_norm_eps", 1e-6)
        files.check_file(weights, _MAX_BYTES)
        with parsing(weights, "safetensors"):
            arrays = {name.removeprefix("dinov2."): x for name, x in load_file(weights).items()}
        return TeacherWeights(self.identity, int(heads), float(epsilon), arrays)

    @cached_property
    def _folder(self) -> Path:
        if self.local:
            return self.local
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        from huggingface_hub import hf_hub_download

        log.info(f"Getting the teacher {self.name} from Hugging Face, unless it is in its cache.")
        try:
            paths = [
                hf_hub_download(self.name, name, revision=self.revision, token=False)
                for name in (_CONFIG, _WEIGHTS)
            ]
        except Exception as error:  # It lets its HTTP client's errors through.
            raise UnavailableError(
                f"cannot download the teacher {self.name}: {one_line(error, 160)}\nFetch {_CONFIG} "
                f"and {_WEIGHTS} from https://huggingface.co/{self.name}/tree/"
                f"{self.revision or 'main'} into a folder, and give that as --teacher"
            ) from error
        return Path(paths[1]).parent
