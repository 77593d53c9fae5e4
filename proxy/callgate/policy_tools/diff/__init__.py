"""Compares two policies. `changes` lists the differences, `proofs` classifies a rule's, and `formatting` words them."""

from callgate.policy_tools.diff.changes import Change, compare_policies, load_policy_pair

__all__ = ["Change", "compare_policies", "load_policy_pair"]
