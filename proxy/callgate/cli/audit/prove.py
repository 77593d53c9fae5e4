"""`callgate audit prove` and `callgate audit check-proof`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from callgate.cli.audit import common
from callgate.text import escape_unprintable


def prove_decision(
    logs: common.Logs = None,
    request: Annotated[str | None, typer.Option(help="The request's id, from x-callgate-request-id.")] = None,
    tool_id: Annotated[str | None, typer.Option(help="The call's id.")] = None,
    index: Annotated[int | None, typer.Option(help="Which of the request's decisions, from 0.")] = None,
    checkpoints: common.Checkpoints = None,
    as_json: Annotated[bool, typer.Option("--json", help="A proof is always JSON.")] = True,
) -> None:
    """Print a proof that one decision is in the log. It shows no other record."""
    from callgate.audit_tools.proof import ProofUnavailableError, Prover
    from callgate.audit_tools.verify import IntegrityError

    if request is None and tool_id is None:
        common.exit_with_usage_error("name the decision with --request or --tool-id")
    criteria = {"request_id": request, "tool_id": tool_id, "index": index}.items()
    with common.report_user_errors():
        saved = common.load_saved_checkpoints(checkpoints)
        prover = Prover(lambda record: all(value in (None, record.get(name)) for name, value in criteria), saved)
        try:
            with common.open_logs(logs) as lines:
                proof = prover.build_proof(lines)
        except ProofUnavailableError as error:
            common.exit_with_usage_error(str(error))
        except IntegrityError as integrity_error:
            common.print_diagnostic(str(integrity_error))
            raise typer.Exit(1) from None
    if prover.is_withheld:
        common.print_diagnostic("A later record says that this call was not released.")
    if not proof.checkpoint:
        common.print_diagnostic("No checkpoint covers this decision yet, so the proof carries no signature.")
    print(json.dumps(proof.model_dump(exclude_none=True), indent=2))


def check_proof(
    file: Annotated[Path, typer.Argument(help="The output of `callgate audit prove`, or `-`.")],
    public_keys: common.PublicKeys = None,
    checkpoints: common.Checkpoints = None,
    as_json: common.Json = False,
) -> None:
    """Check a proof without the log. Exit 0 if it holds, 1 if not."""
    from callgate.audit.reading import formatting
    from callgate.audit_tools import proof
    from callgate.audit_tools.sources import read_raw_lines
    from callgate.audit_tools.verify import IntegrityError, TrustAnchors

    with common.report_user_errors():
        anchors = TrustAnchors(common.build_signature_verifier(public_keys), common.load_saved_checkpoints(checkpoints))
        text = b"".join(raw.text for raw in read_raw_lines(file))
    try:
        claim = proof.Proof.model_validate(json.loads(text))
    except ValueError, RecursionError:
        common.exit_with_usage_error(f"{file}: expected the JSON that `callgate audit prove` prints")
    try:
        record = proof.verify_proof(claim, anchors)
    except IntegrityError as integrity_error:
        print(
            json.dumps({"holds": False, "cause": integrity_error.cause})
            if as_json
            else f"The proof fails: {integrity_error.cause}."
        )
        raise typer.Exit(1) from None
    is_authenticated = bool(anchors.is_signed or anchors.saved_checkpoints)
    if as_json:
        print(json.dumps({"holds": True, "vouched": is_authenticated, "root": claim.root, "record": record}))
        return
    print(formatting.format_plain(record))
    print(
        escape_unprintable(
            f"The proof holds: this is line {claim.index + 1} of the {claim.size} with root {claim.root}."
        )
    )
    if not is_authenticated:
        print("Not checked: whether that root is the real log's. Pass --public-key or --checkpoint.")
