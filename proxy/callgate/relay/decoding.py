"""Decompresses a request body."""

import zlib
from compression import zstd

from callgate.errors import ProxyError, build_limit_error

# A zstd frame specifies the window that the decoder must allocate. RFC 9659 limits it to 8 MB for HTTP.
ZSTD_WINDOW: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 23}


def decompress_body(body: bytes, encoding: str, limit: int) -> bytes:
    """Returns the decoded `body`. Raises as soon as the output exceeds `limit`, which stops decompression bombs."""
    if encoding == "identity":
        return body
    decompressor: zstd.ZstdDecompressor | zlib._Decompress
    if encoding == "zstd":
        decompressor = zstd.ZstdDecompressor(options=ZSTD_WINDOW)
    elif encoding in ("gzip", "x-gzip", "deflate"):
        decompressor = zlib.decompressobj(zlib.MAX_WBITS | 32)
    else:
        raise ProxyError("bad_request", "Send the request uncompressed, or with gzip, deflate or zstd.", status=415)
    try:
        decoded = decompressor.decompress(body, limit + 1)
    except zlib.error, zstd.ZstdError:
        raise _build_decompression_error() from None
    if len(decoded) > limit:
        raise build_request_size_error()
    if not decompressor.eof or decompressor.unused_data:
        raise _build_decompression_error()
    return decoded


def build_request_size_error() -> ProxyError:
    return build_limit_error("request_bytes", "The request", 413)


def _build_decompression_error() -> ProxyError:
    return ProxyError("bad_request", "The request body is not exactly one complete compressed stream.")
