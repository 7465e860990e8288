"""Unpacking a dataset's archive as it arrives."""

import http.client
import shutil
import tarfile
import tempfile
from pathlib import Path, PurePosixPath

from robotd.client.errors import Unreachable


def unpack(reply: http.client.HTTPResponse, target: Path) -> None:
    """`target` appears only once all of it has come. Raises Unreachable, or OSError for this disk."""
    with reply, tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as scratch:
        whole = Path(scratch, "dataset")
        whole.mkdir()
        try:
            with tarfile.open(fileobj=reply, mode="r|") as archive:
                for member in archive:
                    path = whole.joinpath(*_place(member))
                    path.parent.mkdir(parents=True, exist_ok=True)
                    source = archive.extractfile(member)
                    assert source is not None
                    with path.open("wb") as file:
                        shutil.copyfileobj(source, file)
            # tarfile takes a stream that breaks off between two files for one that has ended.
            reply.read()
            if reply.length:
                raise ConnectionResetError
        except (tarfile.TarError, http.client.HTTPException, ConnectionError, TimeoutError) as error:
            detail = "The download broke off, and nothing of it was kept. Try again."
            raise Unreachable("client.disconnected", detail) from error
        whole.rename(target)


def _place(member: tarfile.TarInfo) -> tuple[str, ...]:
    """Below the archive's one folder."""
    parts = PurePosixPath(member.name).parts[1:]
    if not (member.isreg() and parts) or any(part == ".." or {"\\", ":"} & set(part) for part in parts):
        raise Unreachable("client.reply", "The archive holds more than a dataset's files. Check the URL.")
    return parts
