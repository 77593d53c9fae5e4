"""Microbenchmarks of the policy engine and the audit log."""

from dev.bench import audit, policy
from dev.bench.run import BenchmarkRun, MetricKey


def measure_shares(run: BenchmarkRun) -> None:
    """Measures the costs that the report shows as a fraction of a burst turn."""
    for _ in range(run.rounds):
        run.measurements.add(MetricKey("name_rules_ms"), policy.measure_name_rules_cpu() * 1e3)
        run.measurements.add(MetricKey("new_name_rules_ms"), policy.measure_name_rules_cpu(repeated=False) * 1e3)
        run.measurements.add(
            MetricKey("hashing_ms"), audit.measure_hashing_microseconds(max(1, round(20_000 * run.scale))) / 1e3
        )


def measure_growth(run: BenchmarkRun) -> None:
    for name in policy.CASES:
        for factor, seconds in zip((1, 10), policy.measure_scaling(name), strict=True):
            run.measurements.add(MetricKey(f"check_x{factor}_cpu_ms", case=name), seconds * 1e3)


def measure_log(run: BenchmarkRun) -> None:
    records = round(1_000_000 * run.scale)
    run.measurements.add(MetricKey("log_records"), records)
    for command, cost in audit.measure_commands(records).items():
        run.measurements.add(MetricKey("log_s", case=command), cost["seconds"])
        run.measurements.add(MetricKey("log_peak_mb", case=command), cost["peak_mb"])
