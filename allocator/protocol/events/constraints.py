"""The constraint kinds. Validating one gives its stored form."""

import re
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, Union

from msgspec.structs import replace
from pydantic import AfterValidator, Discriminator, Field, PlainValidator, Tag, model_validator

from allocator.protocol import limits, plugins
from allocator.protocol.events.fields import Ids, Items, List, Model, Name, Positive, Text
from allocator.protocol.specs import constraints as stored
from allocator.protocol.values.expressions import parse_expression
from allocator.protocol.values.versions import DOTTED


class Constraint(Model):
    """A rule about hosts. A soft one is relaxed, at the cost of its weight, when no host passes it."""

    kind: str
    soft: bool = False
    weight: Positive = 1


class Label(Constraint):
    """The host has the label, with one of the values if they are given."""

    kind: Literal["label"]
    key: Name
    values: Annotated[List[Text], Field(max_length=limits.MAX_IDS)] | None = None
    inverted: bool = Field(False, alias="not")
    ignore_case: bool = False


class RequireAny(Constraint):
    """The host's label, if it has one, lists a label of one of the unit's instances."""

    kind: Literal["require_any"]
    key: Name


class Capable(Constraint):
    """All, or any, of these labels are true, yes or 1."""

    kind: Literal["capable"]
    all: Items[Name] | None = None
    any: Items[Name] | None = None

    @model_validator(mode="after")
    def _one_list(self) -> Self:
        if (self.all is None) == (self.any is None):
            raise ValueError("give either `all` or `any`")
        return self


class Address(Constraint):
    """The host's address is a valid IPv4 or IPv6 address."""

    kind: Literal["address"]


class Hosts(Constraint):
    """The host's id or one of its aliases is listed."""

    kind: Literal["hosts"]
    names: Ids
    inverted: bool = Field(False, alias="not")


def _dotted(text: str) -> str:
    if not re.fullmatch(DOTTED, text):
        raise ValueError(f'{text[:60]!r} is not a dotted version such as "6.9"')
    return text


class Version(Constraint):
    """The host's label starts with a dotted version in this range."""

    kind: Literal["version"]
    key: Name
    at_least: Annotated[Name, AfterValidator(_dotted)] | None = None
    below: Annotated[Name, AfterValidator(_dotted)] | None = None

    @model_validator(mode="after")
    def _has_a_bound(self) -> Self:
        if self.at_least is None and self.below is None:
            raise ValueError("give `at_least`, `below` or both")
        return self


class Selecting(Constraint):
    key: Name | None = None
    values: Items[Text] | None = None
    instance: Name | None = None
    topology: Name | None = None

    @model_validator(mode="after")
    def _one_selector(self) -> Self:
        if (self.key is None) == (self.instance is None) or (self.instance and self.values is not None):
            raise ValueError("give either `key`, with or without `values`, or `instance`")
        return self


class Affinity(Selecting):
    """A selected instance is in the host's domain."""

    kind: Literal["affinity"]


class AntiAffinity(Selecting):
    """Fewer than `max` selected instances are in the host's domain."""

    kind: Literal["anti_affinity"]
    max: Positive = 1


class Spread(Selecting):
    """The host's domain stays within `max_skew` selected instances of the emptiest one."""

    kind: Literal["spread"]
    max_skew: Positive = 1


def _compiles(text: str) -> str:
    parse_expression(text)
    return text


class Expression(Constraint):
    """The expression is true for the host."""

    kind: Literal["expression"]
    expression: Annotated[str, AfterValidator(_compiles)]


KINDS: dict[str, type[Constraint]] = {
    model.model_fields["kind"].annotation.__args__[0]: model  # type: ignore[union-attr]
    for model in (Label, RequireAny, Capable, Address, Hosts, Version, Affinity, AntiAffinity, Spread, Expression)
}
_TAGS = {kind: f"<{kind}>" for kind in KINDS}
_STORED: dict[str, type[stored.Constraint]] = {kind: getattr(stored, model.__name__) for kind, model in KINDS.items()}


def _tag(value: Any) -> str:
    kind = value.get("kind") if isinstance(value, dict) else getattr(value, "kind", None)
    if kind == "version" and plugins.find(plugins.CONSTRAINTS, kind):  # the name was free in 1.0
        return "<plugin>"
    return _TAGS.get(kind, "<plugin>") if isinstance(kind, str) else "<plugin>"


def _from_plugin(value: Any) -> stored.Plugin:
    kind = value.get("kind") if isinstance(value, dict) else None
    if not isinstance(kind, str):
        raise ValueError(f"a constraint is an object with a `kind`, one of {', '.join(KINDS)}")
    model: type[Constraint] | None = plugins.find(plugins.CONSTRAINTS, kind)
    if model is None:
        raise ValueError(f"the kind {kind[:60]!r} is none of {', '.join(KINDS)}, and no installed plug-in adds it")
    checked = model.model_validate(value)
    return replace(stored.Plugin.of(value), soft=checked.soft, weight=checked.weight)


def _stored(constraint: Constraint) -> stored.Constraint:
    fields = constraint.__dict__.copy()
    return _STORED[fields.pop("kind")](**fields)


class PluginKind(Model, extra="allow"):
    """A kind that an installed package adds, with its own fields."""

    kind: Annotated[str, Field(json_schema_extra={"not": {"enum": list(KINDS)}})]


_TAGGED = (
    *(Annotated[model, AfterValidator(_stored), Tag(_TAGS[kind])] for kind, model in KINDS.items()),
    Annotated[Any, PlainValidator(_from_plugin, json_schema_input_type=PluginKind), Tag("<plugin>")],
)

if TYPE_CHECKING:
    AnyConstraint = stored.Constraint
else:
    AnyConstraint = Annotated[Union[_TAGGED], Discriminator(_tag)]  # noqa: UP007

Constraints = Annotated[List[AnyConstraint], Field(max_length=limits.MAX_CONSTRAINTS)]
