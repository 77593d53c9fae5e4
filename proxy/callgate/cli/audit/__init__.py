"""`callgate audit`: one module per subcommand."""

import typer

from callgate.cli.audit import keygen, learn, prove, replay, tail, verify

command = typer.Typer(help="Read, verify and learn from audit logs.", no_args_is_help=True)
command.command("tail")(tail.tail_log)
command.command("verify")(verify.verify_log)
command.command("prove")(prove.prove_decision)
command.command("check-proof")(prove.check_proof)
command.command("replay")(replay.replay_log)
command.command("learn")(learn.learn_policy)
command.command("keygen")(keygen.generate_key_pair)
