"""Saved state: a tree of JSON values and arrays, stored as one `.npz`. Nothing is pickled.

The member `header` is the tree as UTF-8 JSON, with `{"$array": name}` where an array was.
`stored.py` lists the keys.
"""

import errno
import io
import json
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from streampca.core.errors import ModelFileError
from streampca.core.rows import Array

if TYPE_CHECKING:
    from streampca.core.stored import Kind

State: TypeAlias = dict[str, Any]
PathLike: TypeAlias = str | os.PathLike[str]
T = TypeVar("T")

FORMAT = "streampca"
VERSION = 2
# Members are stored as they are, so an honest file unpacks to its own size.
MAX_EXPANSION = 64 * 2**20


@contextmanager
def writing(path: PathLike, mode: str = "wb") -> Iterator[IO[bytes]]:
    """As `open`, whose own error for a full disk does not say which file."""
    try:
        with open(path, mode) as file:
            yield file
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and not error.filename:
            error.filename = os.fspath(path)
        raise


@contextmanager
def atomic(path: PathLike) -> Iterator[IO[bytes]]:
    """A file that replaces `path` only once it is whole and on disk."""
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device cannot be replaced
        with writing(path) as file:
            yield file
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name}.{os.urandom(6).hex()}.tmp")
    try:
        with writing(draft, "xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.filename == str(draft):
            error.filename, error.filename2 = os.fspath(path), None
        raise
    finally:
        draft.unlink(missing_ok=True)


def _lifted(value: Any, name: str, arrays: State) -> Any:
    """The tree with its arrays moved to `arrays`. As a closure this would keep them in a cycle."""
    if isinstance(value, np.ndarray):
        arrays[name] = value
        return {"$array": name}
    if isinstance(value, dict):
        return {k: _lifted(item, f"{name}.{k}".lstrip("."), arrays) for k, item in value.items()}
    return value


def _write(state: State, file: IO[bytes]) -> None:
    arrays: State = {}
    header = json.dumps({"format": FORMAT, "version": VERSION} | _lifted(state, "", arrays))
    np.savez(file, header=np.frombuffer(header.encode(), np.uint8), allow_pickle=False, **arrays)


def save(state: State, path: PathLike) -> None:
    with atomic(path) as file:
        _write(state, file)


def dumps(state: State) -> bytes:
    buffer = io.BytesIO()
    _write(state, buffer)
    return buffer.getvalue()


def load(path: PathLike, kind: "type[Kind]", build: "Callable[[Kind], T]") -> T:
    """Reads a file as the struct `kind`, and gives what `build` makes of that."""
    with open(path, "rb") as file:
        return _read(file, os.fspath(path), kind, build)


def loads(data: bytes, name: str, kind: "type[Kind]", build: "Callable[[Kind], T]") -> T:
    return _read(io.BytesIO(data), name, kind, build)


def tree(path: PathLike, data: bytes | None = None) -> State:
    """A file's state, or that of some `data` within it, unchecked and ready to be saved again."""
    with open(path, "rb") if data is None else io.BytesIO(data) as file, checking(os.fspath(path)):
        return {k: value for k, value in _tree(file).items() if k not in ("format", "version")}


def typed(state: State, kind: "type[Kind]") -> "Kind":
    """A `state()` tree as it would be read back. It shares no array with the original."""
    from streampca.core.stored import convert

    arrays: State = {}
    text = json.dumps(_lifted(state, "", arrays))
    return convert(_lowered(text, lambda name: arrays[name].copy("K")), kind)


def _read(file: IO[bytes], name: str, kind: "type[Kind]", build: "Callable[[Kind], T]") -> T:
    from streampca.core.stored import convert

    with checking(name):
        return build(convert(_tree(file), kind))


def _lowered(text: str | bytes, array: Callable[[str], Array]) -> State:
    """The tree with its arrays put back."""
    state: State = json.loads(
        text, object_hook=lambda v: array(v["$array"]) if "$array" in v else v
    )
    return state


@contextmanager
def checking(name: str) -> Iterator[None]:
    """Whatever goes wrong while stored state is read and rebuilt is the state's fault."""
    try:
        yield
    except ModelFileError as error:
        raise ModelFileError(f"{name}: {error}") from None
    except Exception as error:  # zipfile, numpy and json each have several ways to say "damaged"
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise ModelFileError(
            f"{name}: damaged, cut short or not a streampca model ({cause})"
        ) from error


def _tree(file: IO[bytes]) -> State:
    size = file.seek(0, os.SEEK_END)
    with zipfile.ZipFile(file) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked > size + MAX_EXPANSION:
            raise ModelFileError(f"too large: its {size:,} bytes would unpack to {unpacked:,}")
        unread = {member.filename: member for member in archive.infolist()}

        def read(name: str) -> Array:
            with archive.open(unread.pop(f"{name}.npy")) as member:
                return np.lib.format.read_array(member, allow_pickle=False)

        text = read("header").tobytes()
        header = json.loads(text)
        if header["format"] != FORMAT:
            raise ModelFileError("not a streampca model")
        if header["version"] > VERSION:
            raise ModelFileError(
                f"its format version is {header['version']} and this release reads up to "
                f"{VERSION}: upgrade streampca"
            )
        return _lowered(text, read)
