"""The replay command."""

import json
import pkgutil
import sys
from dataclasses import asdict
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import Progress

from thinkmeter_schema.errors import Invalid
from thinkmeter_service.cli.common import ENDPOINT, Endpoint, Format, Output, fail, show

app = typer.Typer()


@app.command()
def replay(
    cases: Annotated[Path, typer.Argument(help="JSONL or CSV, one case to a line.")],
    function: Annotated[str, typer.Option(help="module:name, called with (case, policy).")],
    scorer: Annotated[str, typer.Option(help="module:name, called with (case, answer). Higher is better.")],
    max_usd: Annotated[float, typer.Option(min=0, max=1e6, help="The most to spend, resumed runs included.")],
    levels: Annotated[str, typer.Option(help="The levels to compare, each sent as an effort.")] = "low,medium,high",
    task_type: Annotated[str, typer.Option(help="Names the tasks, and chooses the policy.")] = "replay",
    policies: Annotated[Path | None, typer.Option(help="A policy file that fixes all but the effort.")] = None,
    max_tokens: Annotated[int, typer.Option(min=1, help="The cap, if there is no policy file.")] = 16_000,
    concurrency: Annotated[int, typer.Option(min=1, max=256, help="Cases in flight at once.")] = 4,
    results: Annotated[Path | None, typer.Option(help="Kept for resuming. Default: beside the cases.")] = None,
    config: Annotated[Path | None, typer.Option(envvar="THINKMETER_CONFIG", help="For its [[prices]].")] = None,
    output: Format = Output.table,
    endpoint: Endpoint = ENDPOINT,
) -> None:
    """Run your function and scorer over cases at several levels, and report what each step up buys."""
    import thinkmeter
    from thinkmeter.policies.support import EFFORTS
    from thinkmeter.pricing import PriceBook
    from thinkmeter.scope import REPLAY
    from thinkmeter_analysis.replay.cases import read_cases
    from thinkmeter_analysis.replay.report import summarise
    from thinkmeter_analysis.replay.run import Replay
    from thinkmeter_service.config import load_config

    asked = {level.strip().lower() for level in levels.split(",")}
    if len(asked) < 2 or not asked <= set(EFFORTS):
        fail(f"--levels takes two or more of {', '.join(EFFORTS)}")
    ordered = [level for level in EFFORTS if level in asked]
    thinkmeter.instrument(endpoint, service="replay", environment=REPLAY)
    try:
        settings, found = load_config(config), read_cases(cases)
        policy = thinkmeter.Policy(id=task_type, version="0", max_generated_tokens=max_tokens)
        policy = thinkmeter.Policies.load(policies).resolve(task_type) if policies else policy
        prices = PriceBook(settings.prices, settings.aliases, settings.timezone)
        kept = results or cases.with_suffix(".results.jsonl")
        run = Replay(
            _load(function),
            _load(scorer),
            policy.changed(task_type=task_type),
            ordered,
            Decimal(str(max_usd)),
            prices,
            kept,
            concurrency,
        )
        with Progress(console=Console(stderr=True), transient=True) as progress:
            bar = progress.add_task("Replaying", total=len(found) * len(ordered))
            trials, stopped_for = run.run(found, lambda trial: progress.advance(bar, trial.score is not None))
    except (Invalid, thinkmeter.PolicyError, OSError) as error:
        fail(str(error))
    results_by_level, steps = summarise(trials, found, ordered)
    _print(list(map(asdict, results_by_level)), list(map(asdict, steps)), output)
    spent_usd = sum(trial.cost_usd + trial.scoring_cost_usd for trial in trials)
    typer.echo(f"Spent at most ${spent_usd:.4f} of ${max_usd:g}. Results are in {kept}", err=True)
    if stopped_for:
        fail(f"Stopped early, because {stopped_for}. Run it again to resume")
    if broken := len(found) * len(ordered) - len(
        {(t.case, t.level) for t in trials if t.score is not None and t.case in found and t.level in asked}
    ):
        fail(f"{broken} trials ended in an error and are left out. Run it again to retry them")


def _load(name: str) -> Any:
    sys.path.insert(0, str(Path.cwd()))
    try:
        return pkgutil.resolve_name(name.replace(".py:", ":").replace("/", "."))
    except (ImportError, AttributeError, ValueError) as error:
        fail(f"Cannot load {name}: {error}")


def _print(levels: list[dict[str, Any]], steps: list[dict[str, Any]], output: Output) -> None:
    if output is Output.json:
        typer.echo(json.dumps({"levels": levels, "steps": steps}, indent=2, default=str))
        return
    figures = ("gain", "gain_per_usd", "gain_per_second")
    if output is Output.csv:
        show(
            steps,
            ["step", "pairs", "verdict", *(f"{name}{end}" for name in figures for end in ("", "_interval"))],
            output,
        )
        return
    show(
        [row | {"failures": ", ".join(f"{count} {kind}" for kind, count in row["failures"].items())} for row in levels],
        title="Levels",
    )
    for row in steps:
        row |= {
            name: "{:+.3g} ({:+.3g} to {:+.3g})".format(row[name], *row[f"{name}_interval"])
            for name in figures
            if row.get(name) is not None
        }
    show(steps, ["step", "pairs", "verdict", *figures], title="Each step up: gain in score, with 95% intervals")
    for row in steps:
        typer.echo(row["sentence"])
