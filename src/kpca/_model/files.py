"""Model files: a state's members in an .npz archive. docs/format.md describes them."""

__lazy_modules__ = ["zipfile"]

import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import BinaryIO
from zipfile import ZIP_STORED, ZipFile

import numpy as np

from .._data.arrays import Array
from .members import INTEGER, VERSION, Members, State, require

type FilePath = str | os.PathLike[str]


def write_state(state: State, path: FilePath) -> None:
    arrays = {
        name: np.asarray(value.encode() if isinstance(value, str) else value)
        for name, value in state.items()
    }
    with replacing(path) as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """Open a new file that replaces `path` only once it is complete.

    A symbolic link is followed, and an existing file's mode and group are kept.
    """
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".kpca-{os.urandom(8).hex()}.tmp")
    try:
        status = target.stat() if target.exists() else None
        if status and not (target.is_file() or target.is_dir()):
            raise ValueError(f"{path} is not a regular file, so it cannot be replaced.")
        # Nobody else may open the new file before it has the old one's permissions.
        opener = partial(os.open, mode=0o600 if status else 0o666)
        with open(temporary, "xb", opener=opener) as file:
            if status and sys.platform != "win32":
                with suppress(PermissionError):
                    os.chown(temporary, -1, status.st_gid)
                    os.chown(temporary, status.st_uid, -1)
                temporary.chmod(stat.S_IMODE(status.st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        if error.filename is None:
            raise
        # The user never named the temporary file.
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def read_state[Record](path: FilePath, restore: Callable[[Members], Record]) -> Record:
    data = Path(path).read_bytes()
    if not b"PK\3\4".startswith(data[:4]):
        raise ValueError(f"{path} is not a kpca model: it is no .npz archive.")
    with refusing(f"{path} is truncated, or damaged at its end"):
        archive = ZipFile(BytesIO(data))
    if "kpca_version.npy" not in archive.namelist():
        raise ValueError(f"{path} is not a kpca model: it has no kpca_version.")
    with refusing(inconsistent := f"{path} is inconsistent"):
        first = Members(kpca_version=_read(archive, "kpca_version.npy"))
        version = first.take("kpca_version", INTEGER)
    if version > VERSION:
        raise ValueError(
            f"{path} is in a newer format, version {version}, and this kpca reads up "
            f"to version {VERSION}. Upgrade kpca."
        )
    with refusing(inconsistent):
        claimed = sum(member.compress_size for member in archive.infolist())
        require(claimed <= len(data), "its members claim more bytes than it has")
        state = {n.removesuffix(".npy"): _read(archive, n) for n in archive.namelist()}
        return restore(Members.of(state))


@contextmanager
def refusing(verdict: str) -> Iterator[None]:
    """The zip, npy and JSON parsers raise errors of a dozen types on bad bytes."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"{verdict}: {error}.") from error


def _read(archive: ZipFile, name: str) -> Array:
    """Unlike `np.load`, this allocates the bytes stored, and not those claimed."""
    require(archive.getinfo(name).compress_type == ZIP_STORED, f"{name} is compressed")
    stream = BytesIO(archive.read(name))
    require(np.lib.format.read_magic(stream) == (1, 0), f"{name} is not npy 1.0")
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    array = np.frombuffer(stream.read(), dtype)
    return array.reshape(shape, order="F" if fortran else "C")
