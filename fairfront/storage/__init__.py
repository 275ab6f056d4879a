"""Save solutions, frontiers and models as JSON, and load them. See ``docs/saving.md``."""

import hashlib
import json
import warnings
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fairfront.data.columns import Reading
from fairfront.errors import InputError, Note, failing

# Importing a model or a feature map makes its kind known to `restore`.
from fairfront.evaluation import correction_model  # noqa: F401
from fairfront.frontier.result import Frontier, Solution
from fairfront.models import boosted_model, scorecard_model, tabular_model  # noqa: F401
from fairfront.models.fitted import Fitted
from fairfront.models.records import UnknownKind, require
from fairfront.policy.result import Policy
from fairfront.storage import format1, records, schema
from fairfront.storage.atomic import StrPath, checked_path, replacing

_FORMAT, _VERSION = "fairfront", 3
_REMEDY = "Restore it from a copy, or save the result again."
_HOLDS_ROWS = Note.warning(
    "holds_rows",
    "A saved table of scores holds every distinct training row, and the score of a rare row shows "
    "its outcome. Guard the file as you guard the data.",
)


def save(result: Solution | Frontier | Policy | Fitted, path: StrPath) -> None:
    """Write a solution, a frontier, a policy or a model to a JSON file, completely or not at all.

    The file holds the encoding of the columns, the coefficients and, for a solution or a frontier,
    the settings and the certificate. It holds no code, no training rows and no name of a rare
    category. A table of scores is the exception: it is its rows, and saving it gives a warning.

    Parameters
    ----------
    result : Solution, Frontier, Policy or a fitted model
    path : str or path-like
        A file that exists is replaced.

    Raises
    ------
    InputError
        If the file cannot be written, or a group or label is not text, a number, a boolean or a
        tuple of those.
    """
    for note in save_with_readings(result, path, {}):
        warnings.warn(note.worded(), stacklevel=2)


def save_with_readings(
    result: Solution | Frontier | Policy | Fitted, path: StrPath, readings: Mapping[str, Reading]
) -> list[Note]:
    """As :func:`save`, and record how the columns named in ``readings`` were read from a file.

    The command line parses the columns before it fits, and must parse new rows in the same way.
    Names that the model does not use are ignored, and ``result`` is not changed. Returns the
    warnings to give about the file.
    """
    try:
        content = records.write_content(result).model_dump(by_alias=True)
    except ValidationError as error:
        raise InputError(
            f"Cannot save this result: {_first_problem(error)}. Fit it again, after converting any "
            "group or label of another type, as with .astype(str)."
        ) from error
    # A solution's models, and so its inputs, are in its frontier.
    inputs = content.get("frontier", content)["inputs"]
    for column in inputs["encoding"]["columns"]:
        if column["name"] in readings:
            column["reading"] = schema.Reading.of(readings[column["name"]]).model_dump()
    release = f"fairfront {metadata.version('fairfront')}"
    header = {"format": _FORMAT, "version": _VERSION, "written_by": release}
    document = header | {"sha256": _digest(content), "content": content}
    text = json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False)
    with replacing(checked_path(path)) as temporary:
        # A lone surrogate in a name has no UTF-8 form, and this writes JSON's own escape for it.
        temporary.write_bytes(f"{text}\n".encode(errors="backslashreplace"))
    return [_HOLDS_ROWS] if inputs["features"]["kind"] == tabular_model.Cells.kind else []


def load(path: StrPath) -> Any:
    """Read what :func:`save` wrote, in this release or an earlier one. No code is run.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    Solution, Frontier, Policy or a fitted model
        Whichever was saved. Its scores are identical to the original's.

    Raises
    ------
    InputError
        If the file is missing, damaged, edited, of another format or from a newer release.
    """
    document = _parse(checked_path(path))
    try:
        saved = schema.File.model_validate(_upgraded(document))
        same = saved.sha256 == _digest(document["content"])
        require(same, "its content does not match its checksum, so it has been changed")
        return records.read_content(saved.content)
    except UnknownKind as error:
        raise InputError(f"Cannot load {path}: {error}") from error
    except ValidationError as error:
        # A model or a feature map checks its own parameters, and does not know its place.
        problem = _first_problem(error, "" if error.title == "File" else "content…params.")
        raise InputError(f"{path} is damaged: {problem}. {_REMEDY}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {str(error).rstrip('.')}. {_REMEDY}") from error


def _upgraded(document: Any) -> Any:
    """The document, with the content of format 1 restated. Format 3 has the fields of 2."""
    if document.get("version") != 1:
        return document
    try:
        return document | {"content": format1.upgrade(document["content"])}
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise ValueError(f"at content, a field is missing or misshapen ({error})") from error


def _digest(content: object) -> str:
    """A checksum of the values and not the bytes, so that the layout may change."""
    # Other JSON tools write 1.0 as 1.
    values = json.loads(json.dumps(content), parse_float=_plainest)
    canonical = json.dumps(values, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()


def _plainest(number: str) -> float:
    return int(value) if (value := float(number)).is_integer() else value


def _parse(path: StrPath) -> Any:
    """Read the JSON. Other files and newer formats are refused here, and not called damaged."""
    with failing(f"Cannot read {path}", OSError):
        data = Path(path).read_bytes()
    if data.startswith(b"\x80"):
        raise InputError(f"{path} looks like a pickle. If you trust it, use pickle or joblib.")
    with failing(f"{path} is cut short or not JSON", ValueError, RecursionError, remedy=_REMEDY):
        document = json.loads(data)
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise InputError(f"{path} is JSON, but not a fairfront file. Pass a file that save wrote.")
    if isinstance(version := document.get("version"), int) and version > _VERSION:
        raise InputError(
            f"{path} has format version {version}, and this release reads up to {_VERSION}. "
            "Upgrade fairfront."
        )
    return document


def _first_problem(error: ValidationError, within: str = "") -> str:
    """Say where the first of pydantic's complaints lies in the file, and what it is."""
    first = error.errors()[0]
    problem = first["msg"].removeprefix("Value error, ")
    place = within + ".".join(map(str, first["loc"]))
    return f"at {place or 'the top'}, {problem[0].lower()}{problem[1:]}"
