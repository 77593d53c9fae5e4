"""Delta timestamps for the audit log's time to first token and mean inter-token latency."""

from dataclasses import dataclass


@dataclass(slots=True)
class DeltaTimes:
    count: int = 0
    first_at: float = 0.0
    last_at: float = 0.0

    def record_deltas(self, delta_count: int, now: float) -> None:
        if not self.count:
            self.first_at = now
        self.last_at = now
        self.count += delta_count

    def get_ttft_ms(self, started_at: float) -> float | None:
        return (self.first_at - started_at) * 1000 if self.count else None

    def get_mean_itl_ms(self) -> float | None:
        return (self.last_at - self.first_at) * 1000 / (self.count - 1) if self.count > 1 else None
