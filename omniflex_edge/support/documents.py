"""The base of every result and stored document."""

import json
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from omniflex_edge.support.errors import InputError, NewerFormatError
from omniflex_edge.support.files import read_bytes, write_text

Source = Literal["measured", "emulated", "estimated", "published", "unknown"]
"""Where a figure comes from: timed here, run in an emulator, a cost model, or the paper."""

MAX_DOCUMENT_BYTES = 64 * 2**20


class Record(BaseModel):
    """An immutable value that converts to and from JSON."""

    model_config = ConfigDict(frozen=True, protected_namespaces=(), populate_by_name=True)

    def to_json(self) -> str:
        try:
            return self.model_dump_json(indent=2, by_alias=True) + "\n"
        except ValueError:  # pydantic cannot write a file name that is not UTF-8.
            return json.dumps(self.model_dump(mode="json", by_alias=True), indent=2) + "\n"


class Document(Record):
    """A record that is stored in a file of its own, and so has a format version."""

    KIND: ClassVar[str] = "document"

    format_version: int = 1

    @classmethod
    def migrate(cls, fields: dict[str, Any], version: int) -> dict[str, Any]:
        """The fields of an older version as today's. `store.migrations` has those that differ."""
        return fields

    def save(self, path: Path) -> None:
        write_text(path, self.to_json())

    @classmethod
    def load(cls, path: Path) -> Self:
        content = read_bytes(path, MAX_DOCUMENT_BYTES)
        try:
            fields = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{path} is not a {cls.KIND}: it is not valid JSON ({error})"
            ) from None
        version = fields.get("format_version") if isinstance(fields, dict) else None
        if not isinstance(version, int):
            raise InputError(f"{path} is not a {cls.KIND}: it has no format_version")
        newest = cls.model_fields["format_version"].default
        check_version(path, version, newest)
        try:
            if version < newest:
                fields = cls.migrate(fields, version) | {"format_version": newest}
            return cls.model_validate(fields)
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is not a valid {cls.KIND}: it lacks {error}") from None
        except ValidationError as error:
            raise InputError(f"{path} is not a valid {cls.KIND}: {describe(error)}") from None


def check_version(path: Path, version: int, newest: int) -> None:
    if version > newest:
        raise NewerFormatError(
            f"{path} has format version {version}, and this release reads up to {newest}: "
            "upgrade omniflex-edge"
        )


def describe(error: ValidationError) -> str:
    """The first fault that pydantic found, as one line."""
    first = error.errors()[0]
    place = ".".join(str(part) for part in first["loc"])
    message = first["msg"].removeprefix("Value error, ")
    return f"{place}: {message}" if place else message
