"""The files that a sweep reads, packed for workers that do not share its disk."""

import hashlib
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from systolab.compiler.errors import InputError

MOST_BYTES = 1 << 31


@dataclass(frozen=True)
class Parcel:
    """A folder, or a file with the others that it names, which lie in or under its folder."""

    name: str
    contents: Mapping[str, bytes]  # by path, from the folder that holds it
    digest: str

    @staticmethod
    def of(path: Path, named: Iterable[Path] = ()) -> "Parcel":
        path = path.resolve() if path.is_dir() else path
        try:
            members = sorted({*_members(path), *named})
            if sum(member.stat().st_size for member in members) > MOST_BYTES:
                raise InputError(f"{path} holds more than the {MOST_BYTES >> 30} GiB a sweep takes")
            contents = {
                item.relative_to(path.parent).as_posix(): item.read_bytes() for item in members
            }
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
        digest = hashlib.sha256()
        for name, data in contents.items():
            digest.update(repr((name, len(data))).encode() + data)
        return Parcel(path.name, contents, digest.hexdigest())

    def unpack(self) -> Path:
        """Where it lies on this machine, until this process ends."""
        if self.digest not in _unpacked:
            folder = tempfile.TemporaryDirectory(prefix="systolab-")
            for name, data in self.contents.items():
                path = Path(folder.name, name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
            _unpacked.setdefault(self.digest, folder)
        return Path(_unpacked[self.digest].name, self.name)


_unpacked: dict[str, tempfile.TemporaryDirectory[str]] = {}


def _members(path: Path) -> Iterable[Path]:
    if not path.is_dir():
        return [path]
    return (
        member
        for member in path.rglob("*")
        if member.is_file()
        and not any(
            part.startswith((".", "__pycache__")) for part in member.relative_to(path).parts
        )
    )
