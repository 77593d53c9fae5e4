"""`callgate demo`."""

import contextlib
import json
import re
from typing import Annotated

import typer


def run_command(
    as_json: Annotated[bool, typer.Option("--json", help="Print the scenes as JSON.")] = False,
    shop: Annotated[
        int | None,
        typer.Option(metavar="PORT", min=0, max=65535, help="Instead, serve the tutorial's example order service."),
    ] = None,
) -> None:
    """Show one policy at work in every API and at an MCP server, with no key and no network."""
    if shop is not None:
        _serve_shop(shop)
        return

    import uvloop
    from rich.console import Console
    from rich.text import Text

    from callgate.demo.scenarios import POLICY, REFUND, TITLES, TURNS, format_call, run_demo
    from callgate.service import logs

    logs.configure_logging()
    scenes = uvloop.run(run_demo())
    if as_json:
        fields = ("api", "name", "call", "call_arrived", "error", "verdict", "receipt")
        rows = [
            (each.api, each.name, each.call, each.call_arrived, each.error, each.verdict, each.has_receipt)
            for each in scenes
        ]
        print(json.dumps([dict(zip(fields, row, strict=True)) for row in rows], indent=2))
        return
    console = Console(highlight=False, markup=False, soft_wrap=True)
    console.print("A scripted provider and a client talk through the real proxy, under this policy:\n")
    console.print(re.sub(r"(?m)^(?=.)", "    ", POLICY), style="cyan")
    for name in TURNS:
        played = [scene for scene in scenes if scene.name == name and scene.api in TITLES]
        console.print(Text.assemble((name.capitalize(), "bold"), f": the model sends {played[0].call}"))
        for scene in played:
            got = ("gets the call", "green") if scene.call_arrived else ("gets no call", "red")
            title = TITLES[scene.api]
            console.print(Text.assemble(f"  {title:<21}the app ", got, f"; the log says {scene.verdict}"))
        console.print(f"  {played[0].error}\n" if played[0].error else "", style="dim")
    console.print(Text.assemble(("MCP", "bold"), f": the model sends {format_call(*REFUND)}, and the app gets it"))
    for scene in (each for each in scenes if each.api not in TITLES):
        got = ("gets the call", "green") if scene.call_arrived else ("gets no call", "red")
        receipt = "its receipt covers it" if scene.has_receipt else "no receipt covers it"
        console.print(f"  {scene.name.capitalize():<9}the app calls {scene.call}")
        console.print(Text.assemble(f"  {'':<9}the server ", got, f"; {receipt}, and the log says {scene.verdict}"))
        if scene.error:
            console.print(f"  {'':<9}{scene.error}", style="dim")
    console.print("\nNext: `callgate init` writes a config and a policy, and `callgate serve` runs them.")


def _serve_shop(port: int) -> None:
    from callgate.demo.shop import ORDERS_BY_PATH, create_shop_server

    try:
        server = create_shop_server(port)
    except OSError as error:
        raise typer.BadParameter(f"cannot listen on port {port}: {error.strerror}", param_hint="--shop") from None
    with server, contextlib.suppress(KeyboardInterrupt):
        print(f"Serving {', '.join(ORDERS_BY_PATH)} at http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
