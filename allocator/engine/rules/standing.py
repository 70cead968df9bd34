"""Whether a host is open to the unit at all: host, candidates, status, cordoned, taints and rejected."""

import numpy as np

from allocator.engine import signals
from allocator.engine.ask import Ask
from allocator.engine.failure import listed
from allocator.engine.rules.rule import Rule
from allocator.protocol.fields import SECOND
from allocator.protocol.records import Host


def standing(ask: Ask) -> list[Rule]:
    fleet, terms = ask.fleet, ask.terms
    rules = []
    if terms.host or ask.pin:
        rules.append(Rule(fleet.only(ask.host), lambda row: f"the unit can go only to {ask.host}", name="host"))
    if terms.force:
        return rules
    if terms.candidates is not None:
        passes = np.zeros(fleet.size, np.bool_)
        passes[[fleet.rows[id] for id in terms.candidates if id in fleet.rows]] = True
        rules.append(Rule(passes, lambda row: _not_a_candidate(terms.candidates or ()), name="candidates"))
    if ask.pin is None:
        rules.append(Rule(ask.state.live(ask.now), lambda row: _not_live(ask, row), (signals.HEARD,), "status"))
        rules.append(Rule(fleet.uncordoned, _cordoned, (), "cordoned"))
        if "taints" in fleet.tags:
            rules.append(_taints(ask))
    return rules


def rejected(ask: Ask) -> Rule:
    until = {host: time for host, time in ask.rejected if time > ask.now and host in ask.fleet.rows}
    passes = np.ones(ask.fleet.size, np.bool_)
    passes[[ask.fleet.rows[host] for host in until]] = False

    def why(row: int) -> str:
        return f"its agent rejected the unit, for another {(until[ask.fleet.hosts[row].id] - ask.now) / SECOND:g} s"

    return Rule(passes, why, name="rejected")


def untolerated(host: Host, tolerations: tuple[str, ...]) -> list[str]:
    return [taint for taint in host.taints if taint not in tolerations and taint.partition("=")[0] not in tolerations]


def _taints(ask: Ask) -> Rule:
    tags, given = ask.fleet.tags, set(ask.terms.tolerations)
    if given:
        # Each taint is counted once: by its key if that is tolerated, else whole.
        keys = [("taint key", each) for each in given]
        keys += [("taint", each) for each in given if each.partition("=")[0] not in given]
        passes = tags.sum(keys) == tags.column("taints")
    else:
        passes = ~tags.mask("taints")

    def why(row: int) -> str:
        return f"its taint {listed(untolerated(ask.fleet.hosts[row], ask.terms.tolerations))} is not tolerated"

    return Rule(passes, why, name="taints")


def _not_a_candidate(candidates: tuple[str, ...]) -> str:
    return f"it is not among the candidates ({listed(candidates) or 'an empty list'})"


def _cordoned(row: int) -> str:
    return "it is cordoned"


def _not_live(ask: Ask, row: int) -> str:
    if not ask.fleet.online[row]:
        return "it is offline"
    silence, timeout = ask.now - ask.fleet.heard.item(row), ask.state.policy.heartbeat_timeout or 0
    return f"it counts as offline, with no heartbeat for {silence / SECOND:g} s (the timeout is {timeout / SECOND:g} s)"
