"""Time to first token and mean inter-token latency."""

from callgate.relay.timing import DeltaTimes


def test_ttft_and_mean_itl_are_computed_from_delta_timestamps():
    times = DeltaTimes()
    assert (times.get_ttft_ms(10), times.get_mean_itl_ms()) == (None, None)
    times.record_deltas(1, 12)
    assert (times.get_ttft_ms(10), times.get_mean_itl_ms()) == (2000, None)
    times.record_deltas(3, 13)
    times.record_deltas(1, 14)
    assert (times.get_ttft_ms(10), times.get_mean_itl_ms()) == (2000, 500)
