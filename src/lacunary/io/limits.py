"""Input size limits. docs/reference/tables.md lists the same figures."""

from lacunary.errors import InputError

ID_LENGTH = 2_048
COLUMNS = 20_000
EVENT_KINDS = 2_000
LINE_BYTES = 2 * 2**20
DECOMPRESSED_BYTES = 32 * 2**30
EXPANSION = 200
"""The largest compression ratio. Real tables have 5 to 30, so a file above it is corrupt or malicious."""
EXPANSION_FREE_BYTES = 128 * 2**20
MATRIX_CELLS = 2**32
MATRIX_SIDE = 50_000_000


def check_size(origin: object, quantity: str, size: int, limit: int) -> None:
    """Raise InputError if `size` exceeds `limit`. `quantity` names it in the message."""
    if size > limit:
        raise InputError(
            f"{origin}: {quantity} is {size:,}, which exceeds the limit of {limit:,}. Check the file, or split it."
        )


def check_expansion(origin: object, compressed_size: int, decompressed_size: int) -> None:
    """Raise InputError if a compressed file expands to an implausible size."""
    limit = min(DECOMPRESSED_BYTES, max(EXPANSION_FREE_BYTES, EXPANSION * compressed_size))
    check_size(origin, "the decompressed size in bytes", decompressed_size, limit)
