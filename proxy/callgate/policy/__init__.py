"""Policy loading and evaluation. Evaluation performs no I/O."""

from callgate.policy.evaluation.approvers import bind_approvers, is_selected_approver
from callgate.policy.evaluation.callers import CallerSelector
from callgate.policy.evaluation.clauses import is_selected_identity
from callgate.policy.evaluation.context import Context
from callgate.policy.evaluation.decision import ClauseResult, Decision, InputDependencies, Quota, RuleExplanation
from callgate.policy.evaluation.dry_run import MockLookupError, build_dry_run_inputs, evaluate_dry_run
from callgate.policy.evaluation.engine import combine_verdicts, evaluate_policy, select_strictest_on_deny
from callgate.policy.evaluation.rules import Policy
from callgate.policy.loading.loader import load_policy
from callgate.policy.loading.sources import list_preset_names
from callgate.policy.lookups import LookupRequest, LookupResponse
from callgate.policy.schema.cases import DryRun
from callgate.policy.schema.fields import VERDICTS, Verdict
from callgate.policy.schema.policy_file import PolicyFile
from callgate.policy.schema.selectors import ApproverSelector, Who

__all__ = [
    "VERDICTS",
    "ApproverSelector",
    "CallerSelector",
    "ClauseResult",
    "Context",
    "Decision",
    "DryRun",
    "InputDependencies",
    "LookupRequest",
    "LookupResponse",
    "MockLookupError",
    "Policy",
    "PolicyFile",
    "Quota",
    "RuleExplanation",
    "Verdict",
    "Who",
    "bind_approvers",
    "build_dry_run_inputs",
    "combine_verdicts",
    "evaluate_dry_run",
    "evaluate_policy",
    "is_selected_approver",
    "is_selected_identity",
    "list_preset_names",
    "load_policy",
    "select_strictest_on_deny",
]
