"""Write a file completely or not at all, and never over an input."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fairfront.errors import InputError, failing

_PREFIX = ".fairfront-"  # hides a temporary file, and says whose it is
StrPath = str | os.PathLike[str]


def checked_path(path: object) -> StrPath:
    """Return a path that a user passed, and refuse anything else, such as an open file."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path is a {type(path).__name__}. Pass a file name, as text or a Path.")
    return path


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and move it onto `path` if the block succeeds.

    The temporary name ends in the target's suffixes, for writers that choose a format by them.
    A symbolic link is written through, and a file that is replaced keeps its permissions.

    Raises
    ------
    InputError
        For any `OSError`, such as a missing folder or a full disk. The target is then unchanged.
    """
    target = Path(os.path.realpath(path))
    with _beside(path, "".join(Path(path).suffixes[-2:])[-32:]) as temporary:
        # Unlike tempfile's private files, this one gets the permissions that the umask allows.
        temporary.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, temporary)
        yield temporary
        with temporary.open("rb+") as written:
            # Some file systems report a full disk only when the data is flushed.
            os.fsync(written.fileno())
        temporary.replace(target)


@contextmanager
def new_folder(path: StrPath) -> Iterator[Path]:
    """Yield a temporary folder beside `path`, and rename it to `path` if the block succeeds."""
    if os.path.lexists(path):
        raise InputError(f"Cannot write the folder {path}: it exists. Choose another name.")
    with _beside(path) as temporary:
        temporary.mkdir()
        yield temporary
        temporary.rename(path)


@contextmanager
def _beside(path: StrPath, suffixes: str = "") -> Iterator[Path]:
    """Yield a free name in the folder of `path`, and afterwards remove whatever is left there."""
    _check_target(path)
    temporary = Path(os.path.realpath(path)).parent / f"{_PREFIX}{secrets.token_hex(8)}{suffixes}"
    try:
        with failing(f"Cannot write {path}", OSError):
            yield temporary
    finally:
        with suppress(OSError):
            # Workers may still be writing after a failure. Under a new name, they can add no file.
            left = temporary.rename(f"{temporary}-failed")
            shutil.rmtree(left) if left.is_dir() else left.unlink()


def check_outputs(outputs: Iterable[StrPath | None], inputs: Iterable[StrPath | None] = ()) -> None:
    """Refuse outputs that cannot be written, or that would replace an input or each other.

    Call it before the work starts. Links, symbolic or hard, count as the file they lead to.
    `None` stands for an option that was not given.
    """
    taken = [(path, "the input") for path in inputs if path is not None]
    for output in (path for path in outputs if path is not None):
        for other, role in taken:
            if _same_file(output, other):
                raise InputError(
                    f"The output {output} would replace {role} {other}. Choose another name."
                )
            if Path(os.path.realpath(other)) in Path(os.path.realpath(output)).parents:
                raise InputError(f"The output {output} is inside {role} {other}. Put it elsewhere.")
        _check_target(output)
        taken.append((output, "the other output"))


def _same_file(first: StrPath, second: StrPath) -> bool:
    try:
        return Path(first).samefile(second)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)


def _check_target(path: StrPath) -> None:
    """Refuse a path that cannot take a new file, and say why."""
    target = Path(os.path.realpath(path))
    with failing(f"Cannot write {path}", OSError):
        if not target.parent.is_dir():
            reason = f"the folder {target.parent} does not exist"
        elif target.is_dir():
            reason = "it is a folder; give a file name"
        elif target.exists() and not target.is_file():
            # Renaming onto a device or a pipe would destroy it.
            reason = "it is not a regular file"
        elif target.exists() and not os.access(target, os.W_OK):
            reason = "the file is read-only"
        elif not os.access(target.parent, os.W_OK):
            reason = f"the folder {target.parent} is read-only"
        else:
            return
    raise InputError(f"Cannot write {path}: {reason}.")
