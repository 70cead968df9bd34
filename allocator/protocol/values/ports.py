"""Docker's port notation, and when two bindings clash."""

import ipaddress
import re
from functools import lru_cache
from typing import NamedTuple

from allocator.protocol.specs.instance import Binding

ANY_ADDRESS = "0.0.0.0"
WILDCARDS = (ANY_ADDRESS, "::")
DYNAMIC_PORTS = (32768, 61000)

_RANGE = "[0-9]{1,9}(?:-[0-9]{1,9})?"
_NOTATION = re.compile(
    rf"(?:(?:(?:\[(?P<ipv6>[^\]]*:[^\]]*)\]|(?P<bare>[^\[\]]+)):(?P<named>{_RANGE})?|(?P<public>{_RANGE})):)?"
    rf"(?P<private>{_RANGE})(?:/(?P<protocol>.*))?"
)


class Ports(NamedTuple):
    """One item of `ports`, which a range makes stand for several bindings."""

    ip: str  # "" leaves it to the allocator, as does no `public`
    public: range | None
    private: range
    protocol: str

    def bindings(self) -> list[Binding]:
        ip, public, private, protocol = self
        if public and len(private) == 1:
            return [Binding(ip, public[0], private[0], protocol, public[-1] if len(public) > 1 else 0)]
        return [Binding(ip, *pair, protocol) for pair in zip(public or [0] * len(private), private, strict=True)]


@lru_cache(maxsize=4096)
def parse_ports(text: str) -> Ports:
    match = _NOTATION.fullmatch(text)
    if not match:
        raise ValueError(f"{text!r} is not a port; write private, public:private, ip:public:private or ip::private")
    protocol = "tcp" if match["protocol"] is None else match["protocol"].lower()
    if protocol not in ("tcp", "udp", "sctp"):
        raise ValueError(f"the protocol of {text!r} must be tcp, udp or sctp")
    outside, address = match["named"] or match["public"], match["ipv6"] or match["bare"]
    public, private = _numbers(outside, text) if outside else None, _numbers(match["private"], text)
    if public and len(private) not in (1, len(public)):
        raise ValueError(f"the ranges of {text!r} differ in length: {len(public)} public, and {len(private)} private")
    return Ports(parse_address(address) if address else "", public, private, protocol)


def parse_range(value: object) -> tuple[int, int]:
    """A port number, or a range such as "9100-9110", as its first and last."""
    if type(value) not in (int, str) or not re.fullmatch(_RANGE, text := str(value)):
        raise ValueError(f'{value!r:.60} is not a port number, or a range such as "9100-9110"')
    numbers = _numbers(text, text)
    return numbers[0], numbers[-1]


def _numbers(part: str, text: str) -> range:
    first, _, last = part.partition("-")
    numbers = range(int(first), int(last or first) + 1)
    if not numbers:
        raise ValueError(f"the range {part} of {text!r} must start with its lower port")
    if numbers[0] < 1 or numbers[-1] > 65535:
        raise ValueError(f"the port numbers of {text!r} must be from 1 to 65535")
    return numbers


def parse_address(text: str) -> str:
    """An IP address in its one canonical spelling."""
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        raise ValueError(f"{text!r} is not an IPv4 or IPv6 address") from None
    return str(getattr(address, "ipv4_mapped", None) or address)


def canonical(stored: str) -> str:
    """Version 1.0 stored an IPv4-mapped address as such, and its Redis lock has that name while it is held."""
    return stored.removeprefix("::ffff:") if "." in stored else stored


def is_address(text: str) -> bool:
    try:
        parse_address(text)
    except ValueError:
        return False
    return True


def suits_any_host(address: str) -> bool:
    return address in WILDCARDS or address == "::1" or address.startswith("127.")


def addresses_clash(one: str, other: str) -> bool:
    return one == other or one in WILDCARDS or other in WILDCARDS


def describe_port(port: Binding) -> str:
    address = "" if port.ip in ("", ANY_ADDRESS) else f"[{port.ip}]:" if ":" in port.ip else f"{port.ip}:"
    return f"{address}{port.public or 'any'}{f'-{port.last}' * bool(port.last)}/{port.protocol}"
