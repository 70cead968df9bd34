"""Whether one host passes one constraint."""

import ipaddress

from .expressions import evaluate

STATIC_KINDS = ("label", "capable", "address", "hosts")


def hard_static(constraints):
    return [rule for rule in constraints if rule["kind"] in STATIC_KINDS and not rule.get("soft")]


def describes(rule, host):
    """For the kinds that read nothing but the host's description."""
    match rule["kind"]:
        case "label":
            fold = str.casefold if rule.get("ignore_case") else str
            found = [fold(value) for key, value in host.labels.items() if fold(key) == fold(rule["key"])]
            if "values" in rule:
                found = [value for value in found if value in map(fold, rule["values"])]
            return bool(found) != rule.get("not", False)
        case "capable":
            combine, keys = (all, rule["all"]) if "all" in rule else (any, rule["any"])
            return combine(host.labels.get(key, "").lower() in ("true", "yes", "1") for key in keys)
        case "hosts":
            listed = [name.removesuffix("!").casefold() for name in rule["names"]]
            found = any(name.casefold() in listed for name in [host.id, *host.get("aliases", [])])
            return found != rule.get("not", False)
    try:
        return bool(ipaddress.ip_address(host.get("address", "")))
    except ValueError:
        return False


def holds(rule, host, world, ask):
    match rule["kind"]:
        case "expression":
            return bool(evaluate(rule["expression"], world, host))
        case "require_any":
            items = [item.strip() for item in host.labels.get(rule["key"], "").split(",") if item.strip()]
            return not items or any(_carries(spec, item) for spec in ask.specs for item in items)
        case "affinity" | "anti_affinity" | "spread":
            return _keeps_company(rule, host, world, ask)
    return describes(rule, host)


def barred_by_resident(host, world, ask):
    for resident in world.held():
        for rule in resident.unit.request.get("constraints", []):
            if rule["kind"] != "anti_affinity" or rule.get("soft") or rule.get("max", 1) != 1:
                continue
            domain = _domain(rule, world.hosts[resident.host])
            near = domain is not None and domain == _domain(rule, host)
            if near and resident.unit.owner == ask.owner and any(_selects(rule, spec) for spec in ask.specs):
                return True
    return False


def _carries(spec, item):
    key, _, value = item.casefold().partition("=")
    return any(k.casefold() == key and value in ("", v.casefold()) for k, v in spec.labels.items())


def _selects(rule, spec):
    if "instance" in rule:
        return spec.id == rule["instance"]
    return rule["key"] in spec.labels and ("values" not in rule or spec.labels[rule["key"]] in rule["values"])


def _domain(rule, host):
    return host.labels.get(rule["topology"]) if "topology" in rule else host.id


def _keeps_company(rule, host, world, ask):
    domain = _domain(rule, host)
    if domain is None:
        return False
    selected = [one for one in world.held() if one.unit.owner == ask.owner and _selects(rule, one.spec)]
    places = [_domain(rule, world.hosts[one.host]) for one in selected]
    selects_own = any(_selects(rule, spec) for spec in ask.specs)
    if rule["kind"] == "affinity":
        return domain in places or (selects_own and not selected)
    if rule["kind"] == "anti_affinity":
        return places.count(domain) < rule.get("max", 1)
    static = hard_static(ask.request.get("constraints", []) + world.policy.get("constraints", []))
    domains = {
        _domain(rule, other)
        for other in world.hosts.values()
        if all(ask.admission(other, world).values()) and all(describes(each, other) for each in static)
    }
    fewest = min((places.count(each) for each in domains - {None}), default=0)
    return places.count(domain) + selects_own - fewest <= rule.get("max_skew", 1)
