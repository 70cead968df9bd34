from collections import Counter

import pytest

from tests.simulation.bugs import BUGS
from tests.simulation.world import FAULTS, simulate

SEEDS = range(200)
PART = 50


@pytest.fixture
def client(redis):
    with redis.client() as client:
        yield client


@pytest.mark.parametrize("first", SEEDS[:100:PART])
def test_the_promises_hold_under_every_fault(client, first):
    counts = Counter()
    for seed in range(first, first + PART):
        run = simulate(seed, client)
        assert not run.violations, f"to see it again: python -m tests.simulation --first {seed} --log"
        counts += run.counts
    reached = (
        *(*FAULTS, "wrote a snapshot", "wrote a checkpoint", "passed over a checkpoint", "trimmed the journal"),
        *("tick before a request", "poison event", "passing over an event that kills its worker"),
        "loaded ahead of taking over",
        *(f"Redis was behind Kafka, and was rebuilt from {what}" for what in ("the journal topic", "a checkpoint")),
    )
    assert all(counts[each] for each in reached), counts


@pytest.mark.parametrize(
    "seed",
    [259, 721, 2327],
    ids=["a pass that never ends", "Redis flushed and put back in one load", "a drain ends in a pause"],
)
def test_a_rare_seed(client, seed):
    assert simulate(seed, client).violations == []


def test_a_seed_gives_the_same_run_again(client):
    for seed in range(3):
        first, second = simulate(seed, client), simulate(seed, client)
        assert first.evidence.journal
        assert (first.evidence, first.counts) == (second.evidence, second.counts)


@pytest.mark.parametrize("bug", BUGS)
def test_the_checker_catches_a_planted_bug(client, bug):
    found = (violation for seed in SEEDS for violation in simulate(seed, client, BUGS[bug]).violations)
    assert any(violation.check != "service" for violation in found)
