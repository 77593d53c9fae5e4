"""Re-evaluates recorded calls under another policy, treating data that the log lacks as unknown.

`contexts` reconstructs each call's context, `missing_inputs` reports the inputs that a decision needs and the log
lacks, `rate_limits` tracks rate limit usage, and `replayer` computes the possible verdicts.
"""

from callgate.audit_tools.replay.replayer import Replayer, ReplayResult

__all__ = ["ReplayResult", "Replayer"]
