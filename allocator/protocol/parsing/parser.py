"""Turns a record's bytes into a valid event, or into the reply that refuses it."""

import re
from codecs import BOM_UTF8
from hashlib import sha256
from itertools import accumulate
from typing import Any

import msgspec
from pydantic import TypeAdapter, ValidationError

from allocator.protocol import limits
from allocator.protocol.events.catalog import EVENTS
from allocator.protocol.events.fields import POOL_PATTERN, Name, parse_time
from allocator.protocol.events.models import DEFAULT_POOL, Event, Prioritize, Reserve
from allocator.protocol.events.operations import Adopt, InstanceUpdate
from allocator.protocol.events.policy import PolicyPut, PolicyUpdate
from allocator.protocol.events.sender import Sender
from allocator.protocol.parsing import malformed, stamping
from allocator.protocol.parsing.gangs import read_gang
from allocator.protocol.parsing.replicas import Replicas
from allocator.protocol.parsing.template_cache import TemplateCache
from allocator.protocol.rancher import translation as rancher
from allocator.protocol.specs.placement import plugins_used
from allocator.protocol.specs.request import (
    GangRequest,
    PortEdit,
    Query,
    Request,
    RequestTemplate,
    check_repeated_bytes,
)

Document = dict[str, Any]
Body = Request | GangRequest | Event

_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode
_sorted_json = msgspec.json.Encoder(order="sorted").encode
_check_names = TypeAdapter(list[Name]).validator.validate_python
_is_pool = re.compile(POOL_PATTERN).fullmatch
_STRING = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"')
_NOT_BRACKETS = bytes(byte for byte in range(256) if byte not in b"[]{}")

_ENVELOPE = ("id", "pool", "time", "meta")
_CACHED_BYTES = 8192
_templates = TemplateCache()
_replicas: Replicas[tuple["Parsed", RequestTemplate, bytes]] = Replicas()  # the bytes are its content less its ids


class Parsed(msgspec.Struct, gc=False):
    id: str
    pool: str
    type: str
    time: int | None
    raw: bytes
    digest: str  # of its content, to tell a retry from another event with the same id
    decoded: Document | None  # None for a replica, which is known by its bytes
    body: Body
    plugins: tuple[str, ...] = ()
    rancher: Document | None = None  # as it came, if that was in Rancher's form
    sender: Sender | None = None  # a server's stamp, which is no part of its content
    dry_run: bool = False

    @property
    def document(self) -> Document:
        """In native form."""
        if self.decoded is None:
            self.decoded = _without_nulls(_decode(self.raw))
        return self.decoded


class Invalid(msgspec.Struct, gc=False):
    id: str | None
    pool: str
    message: str
    reply: bytes


def parse(raw: bytes | None) -> Parsed | Invalid:
    if raw is None:
        return invalid({}, "the record has no value (a tombstone)")
    if len(raw) > limits.MAX_EVENT_BYTES:
        return invalid(glimpse(raw), f"the event is over the limit of {limits.MAX_EVENT_BYTES} bytes")
    raw = raw.removeprefix(BOM_UTF8)
    if found := _replicas.find(raw):
        return _replica(raw, *found)
    try:
        document = _decode(raw)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        return invalid(*malformed.salvage(raw, error))
    if type(document) is not dict:
        return invalid({}, "an event is a JSON object")
    try:
        if raw.count(b"{") + raw.count(b"[") > limits.MAX_NESTING:
            _check_nesting(raw)
        if b"null" in raw:
            document = _without_nulls(document)
        sender = stamping.read_stamp(document.pop("sender")) if "sender" in document else None
        if not rancher.is_rancher(document):
            return _native(document, raw, sender, is_as_sent=sender is None)
        event = _native(rancher.to_native(document), raw, sender)
        event.rancher = document
        if edit := rancher.port_edit(document):
            named = _native(edit[1], raw, sender)
            assert isinstance(named.body, Request)
            event.body = PortEdit(named.body.ids, named.body.template, edit[0])
            if edit[0] == "drop":  # as a release, it names no ports
                event.digest = sha256((event.digest + named.digest).encode()).hexdigest()[:32]
        return event
    except ValueError as error:
        return invalid(document, malformed.describe(error))
    except Exception as error:  # A plug-in's validator may raise anything, and must cost only its own event.
        return invalid(document, f"the event could not be checked: {error!r:.300}")


def invalid(document: Document, message: str) -> Invalid:
    """The refusal of an event, addressed with whatever can be read of it."""
    id, pool = document.get("id"), document.get("pool")
    id = id if isinstance(id, str) and 0 < len(id) <= limits.MAX_TEXT_LENGTH else None
    pool = pool if isinstance(pool, str) and _is_pool(pool) else DEFAULT_POOL
    reply = {"type": "InvalidEvent", "request": id, "pool": pool, "message": message}
    return Invalid(
        id, pool, message, _encode(rancher.to_rancher(document, reply) if rancher.is_rancher(document) else reply)
    )


def glimpse(raw: bytes) -> Document:
    """The id and pool of an oversized event, read without building the rest."""
    try:
        address = msgspec.structs.asdict(msgspec.json.decode(raw, type=_Address))
    except (ValueError, RecursionError, msgspec.DecodeError):
        return {}
    # The reply echoes these, and one that is too large for Kafka would block its partition for good.
    return {name: text for name, text in address.items() if text and len(text) <= limits.MAX_TEXT_LENGTH}


class _Address(msgspec.Struct):
    id: str | None = None
    pool: str | None = None
    name: str | None = None
    replyTo: str | None = None


def _check_nesting(raw: bytes) -> None:
    """By the bytes, which the journal keeps and must read back: decoding drops the first value of a repeated key."""
    brackets = _STRING.sub(b"", raw).translate(None, _NOT_BRACKETS)
    if max(accumulate(1 if bracket in b"[{" else -1 for bracket in brackets)) > limits.MAX_NESTING:
        raise ValueError(f"nested deeper than the limit of {limits.MAX_NESTING} levels")


def _without_nulls(value: Any) -> Any:
    if not isinstance(value, dict | list):
        return value
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    return {key: _without_nulls(item) for key, item in value.items() if item is not None}


def _native(document: Document, raw: bytes, sender: Sender | None, is_as_sent: bool = False) -> Parsed:
    kind = document.get("type")
    if type(kind) is not str or kind not in EVENTS:
        found = "this field is required" if kind is None else f"{kind!r:.60} is unknown"
        raise ValueError(f"type: {found}; it is one of {', '.join(EVENTS)}")
    content = document.copy()
    for field in _ENVELOPE:
        if field in content:
            del content[field]
    body: Body
    if kind == "reserve" or kind == "prioritize":
        body, used, key, is_replica = _request(kind, document, content)
        text = key + _encode(body.ids)
    else:
        body, used = read_gang(document) if kind == "reserve.gang" else _other(EVENTS[kind].model_validate(document))
        text, is_replica = _sorted_json(content), False
    time = parse_time(document["time"]) if "time" in document else None
    pool = document.get("pool", DEFAULT_POOL)
    digest = sha256(text).hexdigest()[:32]
    is_dry_run = document.get("dry_run") is True
    event = Parsed(document["id"], pool, kind, time, raw, digest, document, body, used, None, sender, is_dry_run)
    is_plain = is_replica and is_as_sent and time is None and "meta" not in document  # these differ each time
    if is_plain and not is_dry_run and type(body) is Request and len(body.ids) == 1:
        _replicas.keep(raw, (event, body.template, key))
    return event


def _replica(raw: bytes, like: tuple[Parsed, RequestTemplate, bytes], event_id: bytes, instance_id: bytes) -> Parsed:
    first, template, key = like
    digest, request = (
        sha256(b'%s["%s"]' % (key, instance_id)).hexdigest()[:32],
        Request((instance_id.decode(),), template),
    )
    return Parsed(event_id.decode(), first.pool, "reserve", None, raw, digest, None, request, first.plugins)


def _request(kind: str, document: Document, content: Document) -> tuple[Request, tuple[str, ...], bytes, bool]:
    """Replicas differ only in their ids, so all else is validated once and looked up after that.

    Gives the request, its plug-ins, its content less its ids, and whether that was known.
    """
    ids, nameless = [], []
    try:
        for instance in document.get("instances", ()):
            ids.append(instance["id"])
            nameless.append({**instance, "id": 0})
        content["instances"] = nameless
    except (KeyError, TypeError):
        ids = []
    key = _sorted_json(content)
    known = found = _templates.get(key)
    if known is None or not ids or not _envelope_is_valid(document, ids):
        event = (Reserve if kind == "reserve" else Prioritize).model_validate(document)
        known = event.template(), plugins_used(event.constraints, event.rank)
        if len(key) <= _CACHED_BYTES:
            _templates.put(key, known)
    request = (Request if kind == "reserve" else Query)(tuple(ids), known[0])
    if len(ids) > 1:
        check_repeated_bytes((request,))
    return request, known[1], key, found is not None


def _envelope_is_valid(document: Document, ids: list[Any]) -> bool:
    try:
        _check_names([document.get("id"), *ids], strict=True)
        if "time" in document or "meta" in document:
            Event.model_validate({field: document[field] for field in _ENVELOPE if field in document})
    except ValidationError:
        return False
    pool = document.get("pool", DEFAULT_POOL)
    return type(pool) is str and _is_pool(pool) is not None


def _other(event: Event) -> tuple[Body, tuple[str, ...]]:
    if type(event) is Adopt:
        adoption = event.adoption()
        check_repeated_bytes((adoption,))
        return adoption, plugins_used(event.constraints, event.rank)
    if type(event) is InstanceUpdate:
        return event, plugins_used(event.request.constraints, event.request.rank)
    if type(event) is PolicyPut or type(event) is PolicyUpdate:
        return event, plugins_used(event.policy.constraints, event.policy.rank)
    return event, ()
