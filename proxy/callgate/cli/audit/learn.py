"""`callgate audit learn`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from callgate.cli.audit import common


def learn_policy(
    logs: common.Logs = None,
    agent: common.Agents = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A new file to write the policy to.")] = None,
    as_json: common.Json = False,
) -> None:
    """Draft a policy that allows what the log shows, and little else."""
    from callgate.audit_tools.learn import UsageCollector, render_policy
    from callgate.audit_tools.reader import reconcile_releases

    if output and output.exists():
        common.exit_with_usage_error(f"{output}: already exists; name a new file")
    study = UsageCollector()
    with common.report_user_errors():
        with common.open_logs(logs) as lines:
            for line in common.select_agents(reconcile_releases(common.RecordSelector().select_records(lines)), agent):
                study.add_record(line.record)
        if not study.tools:
            why = "".join(f"; {count} {why}" for why, count in study.exclusion_counts.items())
            common.exit_with_usage_error(
                f"the log has no released call to learn from{why}. Record some with `mode: watch`."
            )
        policy = render_policy(study)
        if output:
            common.write_file(output, policy.encode())
    calls = {tool: sum(usage.call_count for usage in usages.values()) for tool, usages in study.tools.items()}
    if as_json:
        print(
            json.dumps(
                {
                    "policy": policy,
                    "calls": calls,
                    "left_out": study.exclusion_counts,
                    "uncalled": study.list_uncalled_tools(),
                }
            )
        )
    elif output:
        common.print_diagnostic(
            f"Wrote {output}. Review it, then run `callgate audit replay --policy {output}` on the log."
        )
    else:
        print(policy, end="")
