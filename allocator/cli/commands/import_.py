"""`allocator import`: take over hosts and running instances from CSV or YAML."""

import sys
from collections.abc import Iterator
from hashlib import sha256
from itertools import groupby
from typing import BinaryIO, NoReturn

import click
import msgspec
from msgspec import Struct

from allocator.cli.input.service import Json, Service, connected
from allocator.cli.options.operating import dry_run_option, pairs
from allocator.cli.options.service import pool_option, service_options, timeout_option
from allocator.cli.output.operating import on_interrupt
from allocator.cli.output.reports import counted, heading, show, table
from allocator.cli.output.terminal import Failure, Progress, for_people, print_json_lines, tell
from allocator.engine.pool import Pool
from allocator.importing.events import Item
from allocator.importing.plan import Note, Options, Plan, is_off, keep_off, plan_import, refusal, rehearse
from allocator.importing.reading import read_files, stage
from allocator.importing.rows import Caution, Fault
from allocator.protocol.plugins import MissingPlugin
from allocator.services.settings import Settings
from allocator.store.follower import Follower
from allocator.store.holdings import Holdings

BATCH = 500
MOST_SHOWN = 50


class Violation(Struct):
    id: str
    host: str
    place: str
    rules: list[str]


class Report(Struct):
    dry_run: bool
    imported: dict[str, int]  # by kind
    updated: int
    known: int
    notes: list[Note]
    violations: list[Violation] = []
    warnings: list[Note] = []
    refused: list[Fault] = []  # the pool changed after the check


@click.command("import")
@click.argument("files", metavar="FILE...", type=click.File("rb"), nargs=-1, required=True)
@click.option(
    "--format", type=click.Choice(["csv", "yaml"]), help="[default: yaml for .yaml, .yml and .json, else csv]"
)
@click.option(
    "--column",
    "renamed",
    metavar="TITLE=MEANING",
    multiple=True,
    callback=pairs,
    help="What a column of yours means: one of ours, label:KEY, resource:NAME or ignore. Repeatable.",
)
@click.option(
    "--move",
    type=click.Choice(["never", "on_failure", "on_cordon"]),
    help="For instances that give none.  [default: the policy's, or on_failure]",
)
@click.option(
    "--migrate",
    type=click.Choice(["never", "live", "restart"]),
    help="For instances that give none.  [default: the policy's, or live if they move on_failure]",
)
@click.option("--update-hosts", is_flag=True, help="Change hosts that the pool has, where the file differs.")
@click.option("--revive", is_flag=True, help="Import what has been released or removed, too.")
@dry_run_option
@click.option("--print", "printing", is_flag=True, help="Print the events for an empty pool, and use no service.")
@pool_option
@timeout_option
@service_options
def import_(
    files: tuple[BinaryIO, ...],
    format: str | None,
    renamed: dict[str, str],
    move: str | None,
    migrate: str | None,
    update_hosts: bool,
    revive: bool,
    dry_run: bool,
    printing: bool,
    pool: str,
    timeout: float,
    settings: Settings,
) -> None:
    """Record hosts, and the instances that already run on them, from CSV or YAML files.

    It checks every file, and tries them on a copy of the pool, before it sends anything. It lists the rules that
    instances break where they are. What the pool already knows is left as it is, so it is safe to run again.
    """
    named = [(click.format_filename(getattr(file, "name", "-")), file) for file in files]
    items, found = read_files(named, format, renamed)
    cautions = [Note("", each.place, each.message) for each in found if isinstance(each, Caution)]
    if faults := [each for each in found if not isinstance(each, Caution)]:
        _fail(faults)
    options = Options(move, migrate, update_hosts, revive)
    if printing:
        for each in cautions[:MOST_SHOWN]:
            tell(f"{each.place}: {each.message}")
        print_json_lines(_events(plan_import(items, Pool(pool), None, options), pool))
        return

    def planned(follower: Follower | None) -> tuple[Plan, Pool]:
        copy = follower.copy_at(follower.log.head.seq) if follower else Pool(pool)
        return plan_import(items, copy, Holdings(follower.log) if follower else None, options), copy

    with connected(settings, pool, timeout) as service:
        plan, copy = service.ask(planned, Holdings) or planned(None)
        try:
            replies, faults = rehearse(plan, copy)
        except MissingPlugin as error:
            raise Failure(f"the import cannot be checked here: {error}") from None
        if faults:
            _fail(faults)
        if not dry_run:
            with on_interrupt("Part of it may have been imported. Run the same command again to finish."):
                replies = _send(service, plan)
    report = _report(plan, replies, dry_run)
    report.warnings[:0] = cautions
    show(report, _describe)
    sys.exit(bool(report.refused))


def _fail(faults: list[Fault]) -> NoReturn:
    for fault in faults[:MOST_SHOWN]:
        tell(f"{fault.place}: {fault.message}")
    if not for_people():
        print_json_lines([msgspec.json.encode({"faults": faults})])
    shown = f", of which these are the first {MOST_SHOWN}" * (len(faults) > MOST_SHOWN)
    raise Failure(f"{counted(len(faults), 'fault')}{shown}; nothing was sent")


def _events(plan: Plan, pool: str) -> Iterator[bytes]:
    """Their ids follow from their content, so that sending them twice repeats the replies."""
    encode = msgspec.json.Encoder(order="sorted").encode
    for item in plan.new:
        for event in (item.event, keep_off(item.id, host=item.event["host"])) if is_off(item) else (item.event,):
            digest = sha256(encode([item.event, event])).hexdigest()[:16]
            yield encode({"id": f"import-{digest}", "pool": pool, **event})


def _send(service: Service, plan: Plan) -> list[Json]:
    service.send_all(plan.unfinished)
    items, replies = [*plan.updated, *plan.new], []
    with Progress("rows", len(items)) as progress:
        for batch in _batches(items):
            answers = service.send_all([item.event for item in batch])
            # With its placement, a stop cannot reach an instance that has moved since.
            stops = [
                keep_off(item.id, placements={item.id: reply["instances"][0]["placement"]})
                for item, reply in zip(batch, answers, strict=True)
                if is_off(item) and reply["type"] == "Reserved"
            ]
            service.send_all(stops)
            replies += answers
            progress.advance(len(batch))
    return replies


def _batches(items: list[Item]) -> Iterator[list[Item]]:
    for _, group in groupby(items, stage):
        alike = list(group)
        yield from (alike[start : start + BATCH] for start in range(0, len(alike), BATCH))


def _report(plan: Plan, replies: list[Json], dry_run: bool) -> Report:
    report = Report(dry_run, {"hosts": 0, "volumes": 0, "instances": 0}, 0, plan.known, plan.notes)
    for item, reply in zip([*plan.updated, *plan.new], replies, strict=True):
        if "message" in reply:
            report.refused.append(refusal(item, reply))
        elif item.event["type"] == "host.update":
            report.updated += 1
        else:
            report.imported[f"{item.kind}s"] += 1
        if rules := reply.get("violations"):
            report.violations.append(Violation(item.id, reply["host"], item.place, rules))
        report.warnings += [Note(item.id, item.place, each["message"]) for each in reply.get("warnings", ())]
    return report


def _describe(report: Report) -> Iterator[str]:
    counts = [counted(count, kind.removesuffix("s")) for kind, count in report.imported.items() if count]
    summary = f"{'Would import' if report.dry_run else 'Imported'} {', '.join(counts) or 'nothing'}"
    summary += f"; {counted(report.updated, 'host')} {'to update' if report.dry_run else 'updated'}" * bool(
        report.updated
    )
    yield heading(summary + f"; {report.known:,} known already" * bool(report.known))
    violations = [(each.id, each.host, ", ".join(each.rules), each.place) for each in report.violations]
    notes, warnings = ([(e.id, e.place, e.message) for e in each] for each in (report.notes, report.warnings))
    sections: list[tuple[str, tuple[str, ...], list[tuple[str, ...]]]] = [
        ("Breaking a rule where they are", ("instance", "host", "breaks", "at"), [*violations]),
        ("Left as the pool has them", ("name", "at", "in the pool it"), [*notes]),
        ("Warnings", ("name", "at", "warning"), [*warnings]),
        ("Refused, since the pool changed meanwhile", ("at", "why"), [(e.place, e.message) for e in report.refused]),
    ]
    for title, columns, rows in sections:
        if rows:
            yield heading(f"{title}: {len(rows):,}", "yellow")
            yield from table(columns, rows[:MOST_SHOWN])
            if len(rows) > MOST_SHOWN:
                yield f"  and {len(rows) - MOST_SHOWN:,} more, which the JSON has"
