"""Files of a data set: from the user's own folder, or downloaded once. Either way, checked."""

import os
from pathlib import Path

from qbm.support.errors import InputError


def locate(title: str, folder: str, address: str, checksums: dict[str, str]) -> list[Path]:
    """`checksums` are like "md5:...", by the files' names."""
    import pooch

    remedy = (
        f"Download {', '.join(checksums)} from {address} into a folder DIR/{folder}, and set"
        " QBM_DATA_DIR=DIR."
    )

    def one(name: str, checksum: str) -> Path:
        if root := os.environ.get("QBM_DATA_DIR"):
            path, (algorithm, digest) = Path(root).expanduser() / folder / name, checksum.split(":")
            if not path.is_file():
                raise InputError(f"QBM_DATA_DIR is set, but {path} is missing. {remedy}")
            if pooch.file_hash(str(path), algorithm) != digest:
                raise InputError(f"{path} is not the {title} file: its checksum differs. {remedy}")
            return path
        try:
            return Path(
                pooch.retrieve(address + name, checksum, name, pooch.os_cache("qbm") / folder)
            )
        except (OSError, ValueError) as error:
            cause = "its checksum differs" if "hash" in str(error) else type(error).__name__
            raise InputError(f"{title} could not be downloaded ({cause}). {remedy}") from error

    return [one(*pair) for pair in checksums.items()]
