import csv
import io
from collections import Counter, defaultdict

import pytest

from allocator.engine.pool import Pool
from tests.audit.journals import about, host, lines_of, minute, random_events, refusal, report, reserve, screen
from tests.cli.terminal import invoke

GPUS = [{"id": "g0", "model": "A100"}]


def at(hour, event):
    return event | {"time": minute(hour * 60)}


DAY = [
    at(0, host("a", gpus=GPUS, devices=[{"id": "vf0", "class": "vf"}])),
    at(1, reserve("x", 2, {"labels": {"team": "red"}, "gpus": [{"share": 0.5}]}, owner="ml")),
    at(1, reserve("y", 4, {"devices": [{"class": "vf"}]}, owner="web", wait=True)),
    at(2, {"type": "resize", "instance": "x", "resources": {"cpu": 3}}),
    at(3, {"type": "instance.update", "instance": "x", "set_labels": {"team": "blue"}}),
    at(4, about("release", "x")),
    at(5, about("stop", "y")),
]


def hours(*arguments):
    return {row["name"]: row["hours"] for row in report("usage", *arguments)["rows"]}


def test_it_counts_what_was_held_and_not_what_waited(journal):
    assert hours(journal(*DAY), "--from", "2030-01-01", "--to", minute(360)) == {
        "ml": {"cpu": 8, "gpus": 1.5, "gpus.A100": 1.5, "instances": 3},
        "web": {"cpu": 8, "devices.vf": 2, "instances": 2},
    }


def test_the_period_cuts_it_and_a_label_counts_from_when_it_was_set(journal):
    found = hours(journal(*DAY), "--from", minute(90), "--to", minute(270), "--by", "label:team")
    assert {name: each["cpu"] for name, each in found.items()} == {"red": 4, "blue": 3, "": 2}


def test_with_no_period_it_is_the_whole_journal(journal):
    found = report("usage", path := journal(*DAY))
    assert (found["from"], found["to"], found["rows"][1]["hours"]["cpu"]) == (minute(0), minute(300), 4)
    assert hours(path, "--from", minute(90), "--to", minute(90)) == {}
    assert "Nothing was held" in screen("usage", path, "--to", "2029-01-01")


def test_time_that_the_clock_took_back_is_not_billed(journal):
    events = [host("a"), at(1, reserve("x")), at(900, reserve("y")), at(2, {"type": "tick", "rewind": True})]
    assert hours(journal(*events), "--to", minute(180)) == {"": {"cpu": 3, "instances": 3}}


def test_a_journal_that_starts_late_bills_what_it_has_and_refuses_the_rest(journal, tmp_path):
    report("export", whole := journal(*DAY), "--from", minute(150), "--output", late := tmp_path / "late.jsonl")
    assert hours(late, "--from", minute(150)) == hours(whole, "--from", minute(150))
    assert "does not reach back" in refusal("usage", late, "--from", minute(60))


@pytest.mark.parametrize("seed", range(3))
def test_it_is_what_quotas_count_summed_over_time(seed, save):
    lines = lines_of([each for each in random_events(seed) if "rewind" not in each and each["type"] != "volume.put"])
    pool, expected = Pool("default"), defaultdict(Counter)
    for line in lines:
        clock, held = pool.clock, {owner: dict(amounts) for owner, amounts in pool.state.owners.held.items()}
        pool.fold(line)
        for owner, amounts in held.items():
            expected[owner].update({name: each * (pool.clock - clock) / 3.6e12 for name, each in amounts.items()})
    found = hours(save(lines))
    assert found
    assert found == {owner: pytest.approx(dict(+each), abs=1e-5) for owner, each in expected.items() if +each}


def test_a_cell_that_starts_like_a_formula_stays_text(journal):
    owners = ["\t=1", " =1", "+1", "-1", '=HYPERLINK("x")', "@sum", "a,b\nc=", "é"]
    events = [{"type": "host.put", "host": {"id": "a", "resources": {"=x": 99}}}]
    for n, owner in enumerate(owners):
        events.append(
            at(1, {"type": "reserve", "owner": owner, "instances": [{"id": f"i{n}", "resources": {"=x": 1}}]})
        )
    printed = invoke("usage", journal(*events), "--to", minute(150), "--csv").stdout_bytes.decode()
    names = [f"'{owner}" for owner in owners[:6]] + owners[6:]
    rows = [["name", "'=x", "instances"], *[[name, "1.5", "1.5"] for name in names]]
    assert list(csv.reader(io.StringIO(printed, newline=""))) == rows


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--by", "team"], "label:KEY"),
        (["--by", "label:"], "label:KEY"),
        (["--from", "March"], "RFC 3339"),
        (["--from", "2030-02-01", "--to", "2030-01-01"], "ends before it starts"),
    ],
)
def test_a_bad_question_is_named(arguments, cause, journal):
    assert cause in refusal("usage", journal(*DAY), *arguments)
