"""Saved state: a tree of JSON values and arrays, stored as one `.npz`. Nothing is pickled.

The member `header` is the tree as UTF-8 JSON, with `{"$array": name}` where an array was.
"""

import errno
import io
import json
import math
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeAlias, TypeVar

import numpy as np

from streampca.core.errors import ModelFileError
from streampca.core.rows import Array, Rows

State: TypeAlias = dict[str, Any]
PathLike: TypeAlias = str | os.PathLike[str]
T = TypeVar("T")

FORMAT = "streampca"
VERSION = 1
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


def load(path: PathLike, restore: Callable[[State], T]) -> T:
    with open(path, "rb") as file:
        return _read(file, os.fspath(path), restore)


def loads(data: bytes, name: str, restore: Callable[[State], T]) -> T:
    return _read(io.BytesIO(data), name, restore)


def _read(file: IO[bytes], name: str, restore: Callable[[State], T]) -> T:
    with checking(name):
        return restore(_tree(file))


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

        def lower(value: State) -> State | Array:
            return read(value["$array"]) if "$array" in value else value

        text = read("header").tobytes()
        header = json.loads(text)
        if header["format"] != FORMAT:
            raise ModelFileError("not a streampca model")
        if count(header, "version") > VERSION:
            raise ModelFileError(
                f"its format version is {header['version']} and this release reads up to "
                f"{VERSION}: upgrade streampca"
            )
        state: State = json.loads(text, object_hook=lower)
        return state


def array(
    state: State, name: str, *shape: int | None, least: float = -math.inf, holes: bool = False
) -> Array:
    """A stored float64 array, checked. None in `shape` stands for any length."""
    value: Array = state[name]
    fits = value.ndim == len(shape) and all(
        want in (None, got) for want, got in zip(shape, value.shape, strict=True)
    )
    if not fits or value.dtype != np.float64:
        raise ModelFileError(f"damaged: {name} is {value.dtype} of shape {value.shape}")
    if np.isinf(value).any() or (value < least).any() or (not holes and np.isnan(value).any()):
        raise ModelFileError(f"damaged: {name} holds impossible values")
    return value


def number(state: State, name: str) -> float:
    if not 0 <= state[name] < math.inf:
        raise ModelFileError(f"damaged: {name} is {state[name]}")
    return float(state[name])


def count(state: State, name: str) -> int:
    number(state, name)
    return int(state[name])


def rows_state(rows: Rows) -> State:
    if isinstance(rows, np.ndarray):
        return {"dense": rows}
    return {"data": rows.data, "indices": rows.indices, "indptr": rows.indptr}


def restore_rows(state: State, width: int) -> Rows:
    if "dense" in state:
        return state["dense"].astype(np.float64, casting="no").reshape(len(state["dense"]), width)
    from scipy import sparse

    parts = state["data"].astype(np.float64, casting="no"), state["indices"], state["indptr"]
    rows = sparse.csr_array(parts, shape=(len(state["indptr"]) - 1, width))
    rows.check_format()
    return rows
