"""Verifying the checksums that weight files already have. torch and the Hub do not check them."""

import hashlib
import re
import zipfile
import zlib
from pathlib import Path

from mmseg_hyp.errors import InputError

_ZIP_SIGNATURE = b'PK\x03\x04'
_CHUNK_BYTES = 1 << 20
#: torch skips a record that has this MS-DOS attribute, and leaves its tensor uninitialised.
_DIRECTORY_ATTRIBUTE = 0x10
#: What ``zipfile`` raises, depending on which field of an archive is damaged.
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    OverflowError,
    RuntimeError,
    ValueError,
)


def verify_archive(path: Path) -> None:
    """Compare each record of a ``torch.save`` archive with its CRC-32.

    Files in the format from before PyTorch 1.6 have no checksums, and neither do those that were
    saved with ``torch.serialization.set_crc32_options(False)``.
    """
    with path.open('rb') as stream:
        if stream.read(len(_ZIP_SIGNATURE)) != _ZIP_SIGNATURE:
            return
        try:
            with zipfile.ZipFile(stream) as archive:
                if any(record.CRC for record in archive.infolist()):
                    _read_records(archive)
        except _ZIP_ERRORS as error:
            raise InputError(
                f'{path} is cut short or damaged ({error}). Replace it with an intact copy, or '
                'delete it: a download is then fetched again, and --resume takes the checkpoint '
                'before it'
            ) from None


def _read_records(archive: zipfile.ZipFile) -> None:
    """Read each record to its end, where ``zipfile`` raises an error if the checksum differs."""
    for record in archive.infolist():
        if record.file_size and record.external_attr & _DIRECTORY_ATTRIBUTE:
            raise zipfile.BadZipFile(f'{record.filename} is marked as a directory')
        with archive.open(record) as content:
            while content.read(_CHUNK_BYTES):
                pass


def verify_hub_file(path: Path) -> None:
    """Compare a file in the Hugging Face cache with the SHA-256 under which it is stored."""
    blob = path.resolve()
    if not re.fullmatch('[0-9a-f]{64}', blob.name):
        return
    with blob.open('rb') as stream:
        if hashlib.file_digest(stream, 'sha256').hexdigest() != blob.name:
            raise InputError(f'{blob} is damaged: delete it, and it will be downloaded again')
