"""Raises the file descriptor limit to fit `limits.streams`."""

import resource

import structlog

DESCRIPTORS_PER_STREAM = 2  # One client socket and one provider socket.
PREFERRED_SPARE_DESCRIPTORS = 1024  # For idle connections, rejections, the console and files.
MIN_SPARE_DESCRIPTORS = 128


def raise_descriptor_limit(needed: int) -> int:
    """Raises RLIMIT_NOFILE to `needed`, up to the hard limit, and returns how many of `needed` it allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return needed
    allowed = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    return allowed


def reserve_stream_descriptors(requested_streams: int) -> int:
    """Raises RLIMIT_NOFILE up to the hard limit, and returns how many of `requested_streams` fit."""
    needed = DESCRIPTORS_PER_STREAM * requested_streams + PREFERRED_SPARE_DESCRIPTORS
    if (allowed := raise_descriptor_limit(needed)) == needed:
        return requested_streams
    streams = max(1, (allowed - MIN_SPARE_DESCRIPTORS) // DESCRIPTORS_PER_STREAM)
    if streams < requested_streams:
        structlog.get_logger().warning("the limit on open files lowers limits.streams", streams=streams, files=allowed)
    return min(streams, requested_streams)
