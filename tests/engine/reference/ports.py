"""Which addresses and ports a unit would get on one host."""

import ipaddress
import re
from typing import NamedTuple

WILDCARDS = {"0.0.0.0", "::"}
DYNAMIC = range(32768, 61001)


class Port(NamedTuple):
    ip: str | None
    public: int | None
    private: int
    protocol: str


def parse_port(text):
    ip, public, private, protocol = re.fullmatch(r"(?:(?:\[?(.+?)\]?:)?(\d*):)?(\d+)(?:/(\w+))?", text).groups()
    ip = ip and str(ipaddress.ip_address(ip))
    return Port(ip, int(public) if public else None, int(private), (protocol or "tcp").lower())


def clash(one, other, same_instance=False):
    if (one.protocol, one.public) != (other.protocol, other.public):
        return False
    if {one.ip, other.ip} == WILDCARDS:
        return not same_instance
    return one.ip == other.ip or one.ip in WILDCARDS or other.ip in WILDCARDS


def clash_everywhere(specs):
    """Whether the ports would clash even on an empty host with an address to spare for each instance."""
    fixed = [(spec.id, port) for spec in specs for port in spec.ports if port.public]
    for index, (first_id, first) in enumerate(fixed):
        for second_id, second in fixed[:index]:
            own = first_id == second_id
            choices = [(first_id, second_id), ("0.0.0.0", "0.0.0.0")]
            if all(
                clash(first._replace(ip=first.ip or a), second._replace(ip=second.ip or b), own) for a, b in choices
            ):
                return True
    return False


def bind(specs, host, residents):
    """Each instance's bindings, or None if the host cannot give them all."""
    taken = [(one.id, port) for one in residents if one.state != "stopped" for port in one.ports]
    parked = [port for one in residents if one.state == "stopped" for port in one.ports]
    bound = {spec.id: list(spec.ports) for spec in specs}

    def is_free(id, port):
        return not any(clash(port, other, holder == id) for holder, other in taken)

    def take(id, index, port):
        taken.append((id, port))
        bound[id][index] = port

    def wanted(spec, named, fixed):
        return [(i, port) for i, port in enumerate(spec.ports) if (bool(port.ip), bool(port.public)) == (named, fixed)]

    for spec in specs:
        if not all(_has_address(host, port.ip) for port in spec.ports if port.ip):
            return None
        for index, port in wanted(spec, named=True, fixed=True):
            if not is_free(spec.id, port):
                return None
            take(spec.id, index, port)

    addresses = {}
    for spec in specs:
        ports = wanted(spec, named=False, fixed=True)
        usable = [ip for ip in host.ips or ["0.0.0.0"] if all(is_free(spec.id, p._replace(ip=ip)) for _, p in ports)]
        if not usable:
            return None
        addresses[spec.id] = usable[0]
        for index, port in ports:
            take(spec.id, index, port._replace(ip=usable[0]))

    for named in (True, False):
        for spec in specs:
            for index, port in wanted(spec, named, fixed=False):
                options = (port._replace(ip=port.ip or addresses[spec.id], public=number) for number in DYNAMIC)
                unused = (p for p in options if is_free(spec.id, p) and not any(clash(p, other) for other in parked))
                take(spec.id, index, next(unused))
    return bound


def _has_address(host, ip):
    return not host.ips or ip in host.ips or ip in WILDCARDS or ipaddress.ip_address(ip).is_loopback
