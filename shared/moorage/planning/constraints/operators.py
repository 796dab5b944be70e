"""What constraints mean. The operators are Nomad's, and give its answers."""

import operator
import re
from collections.abc import Callable
from functools import lru_cache, partial

import re2

from moorage.domain.constraints import Constraint
from moorage.domain.errors import Invalid, quoted, suggestion
from moorage.domain.fleet.hosts import Host
from moorage.planning.constraints.ordering import (
    compile_order,
    compile_version_order,
    is_version_attribute,
)
from moorage.planning.constraints.versions import compile_range

_Test = Callable[[str], bool]
"""Whether an attribute that is present satisfies an operator and its right side."""

_CACHE_ENTRIES = 256
_PATTERN_BYTES = 256 * 1024

_ATTRIBUTE = re.compile(r"node\.unique\.name|node\.pool|(?:meta|attr)\.[^\s${}]+")
_REFERENCE = re.compile(r"\$\{(.*)\}", re.DOTALL)
_QUOTES = ("''", '""', "\u2018\u2019", "\u201c\u201d")
_TYPED = re.compile(
    r"""(?P<attribute>\$\{[^}]*\}|[^\s=!<>~]++) \s*
        (?P<operator>[=!<>~]+|[^\s=!<>~"']+) \s*
        (?P<value>.*)""",
    re.VERBOSE | re.DOTALL,
)


def _equal_to(right: str) -> _Test:
    return lambda left: left == right


def _unequal_to(right: str) -> _Test:
    return lambda left: left != right


def _items(text: str) -> set[str]:
    return {item.strip() for item in text.split(",")}


def _containing_all(right: str) -> _Test:
    wanted = _items(right)
    return lambda left: wanted <= _items(left)


def _containing_any(right: str) -> _Test:
    wanted = _items(right)
    return lambda left: not wanted.isdisjoint(_items(left))


def _matching(right: str) -> _Test:
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    options.max_mem = _PATTERN_BYTES
    try:
        pattern = re2.compile(_utf8(right), options)
    except re2.error as error:
        cause = error.args[0]
        cause = cause.decode(errors="replace") if isinstance(cause, bytes) else cause
        raise Invalid(
            f"the pattern is not valid ({cause[:120]}); "
            "write it in RE2 syntax, which has no lookaround and no backreferences"
        ) from error
    return lambda left: pattern.search(_utf8(left)) is not None


def _utf8(text: str) -> bytes:
    return text.encode(errors="replace")


ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_BINARY: dict[str, Callable[[str], _Test]] = {
    "=": _equal_to,
    "==": _equal_to,
    "is": _equal_to,
    "!=": _unequal_to,
    "not": _unequal_to,
    **{name: partial(compile_order, relation) for name, relation in ORDERINGS.items()},
    "regexp": _matching,
    "set_contains": _containing_all,
    "set_contains_all": _containing_all,
    "set_contains_any": _containing_any,
    "version": partial(compile_range, semver=False),
    "semver": partial(compile_range, semver=True),
}
_PRESENCE = {"is_set": True, "is_not_set": False}
_OPERATORS = (*_BINARY, *_PRESENCE)

# Operators of other tools, whose spelling says nothing of which of ours does the same.
_CURES = {
    "=~": "did you mean regexp?",
    "~=": "did you mean regexp?",
    "~": "did you mean regexp?",
    "<>": "did you mean !=?",
    "=>": "did you mean >=?",
    "=<": "did you mean <=?",
    "~>": "put the operator version before it",
    "distinct_hosts": "use anti-affinity",
    "distinct_property": "use anti-affinity, spread by a meta key",
}


@lru_cache(maxsize=_CACHE_ENTRIES)
def compile_constraint(constraint: Constraint) -> Callable[[Host], bool]:
    """The test of whether a host satisfies the constraint. The test itself never raises."""
    try:
        return _compile(constraint)
    except Invalid as error:
        raise Invalid(f"constraint {quoted(str(constraint))}: {error.message}") from error


def parse_constraint(text: str) -> Constraint:
    """Read and check `ATTRIBUTE OPERATOR VALUE`, as people type it."""
    match = _TYPED.fullmatch(text.strip())
    if match is None:
        raise Invalid(
            f"constraint {quoted(text)} must be ATTRIBUTE OPERATOR VALUE, as in 'meta.rack != b'"
        )
    value = match["value"]
    if match["operator"] == "is" and (value == "set" or value.startswith("not ")):
        raise Invalid(
            f"constraint {quoted(text)} would look for the text {quoted(value)}; "
            "use !=, is_set or is_not_set, or put quotes around the value"
        )
    if len(value) >= 2 and value[0] + value[-1] in _QUOTES:
        value = value[1:-1]
    constraint = Constraint(match["attribute"], match["operator"], value)
    compile_constraint(constraint)
    return constraint


def attributes_in(constraint: Constraint) -> list[str]:
    """The attribute on the left, and that on the right if there is one."""
    compile_constraint(constraint)
    right = [constraint.value] if _REFERENCE.fullmatch(constraint.value) else []
    return [_attribute_name(text) for text in (constraint.attribute, *right)]


def _compile(constraint: Constraint) -> Callable[[Host], bool]:
    name, value = _attribute_name(constraint.attribute), constraint.value
    if constraint.operator in _PRESENCE:
        if value:
            raise Invalid(f"{constraint.operator} takes no value; remove {quoted(value)}")
        present = _PRESENCE[constraint.operator]
        return lambda host: (host.attribute(name) is not None) is present
    build = _binary_operator(constraint.operator)
    other = _attribute_name(value) if _REFERENCE.fullmatch(value) else ""
    if constraint.operator in ORDERINGS and any(map(is_version_attribute, (name, other))):
        build = partial(compile_version_order, ORDERINGS[constraint.operator])
    if other:
        return _against_attribute(name, build, other)
    if not value and build is not _matching:
        raise Invalid(f"{constraint.operator} needs a value; to test for presence, use is_set")
    return _against_text(name, build, value)


def _against_text(name: str, build: Callable[[str], _Test], right: str) -> Callable[[Host], bool]:
    # Thousands of hosts have few different racks, kernels or driver versions between them.
    test = lru_cache(maxsize=_CACHE_ENTRIES)(
        _of_architecture(build, right) if name == "attr.cpu.arch" else build(right)
    )
    if_missing = build is _unequal_to

    def satisfies(host: Host) -> bool:
        left = host.attribute(name)
        return if_missing if left is None else test(left)

    return satisfies


def _of_architecture(build: Callable[[str], _Test], right: str) -> _Test:
    """Nomad says amd64 where libvirt says x86_64."""
    test = build(right.replace("amd64", "x86_64"))
    return lambda left: test(left.replace("amd64", "x86_64"))


def _against_attribute(
    name: str, build: Callable[[str], _Test], other: str
) -> Callable[[Host], bool]:
    @lru_cache(maxsize=_CACHE_ENTRIES)
    def test(left: str | None, right: str | None) -> bool:
        if left is None or right is None:
            return build is _unequal_to and left != right
        try:
            return build(right)(left)
        except Invalid:
            # One host's malformed pattern or range rules out that host, and not the request.
            return False

    return lambda host: test(host.attribute(name), host.attribute(other))


def _binary_operator(name: str) -> Callable[[str], _Test]:
    if name in _BINARY:
        return _BINARY[name]
    cure = f"; {_CURES[name]}" if name in _CURES else suggestion(name, _OPERATORS)
    raise Invalid(
        f"unknown operator {quoted(name)}{cure or '; use one of ' + ' '.join(_OPERATORS)}"
    )


def _attribute_name(text: str) -> str:
    reference = _REFERENCE.fullmatch(text)
    name = reference[1] if reference else text
    if _ATTRIBUTE.fullmatch(name):
        return name
    nearest = suggestion(name, ("node.unique.name", "node.pool"))
    if not nearest and re.fullmatch(r"[\w-]{1,60}", name):
        nearest = f"; did you mean meta.{name}?"
    raise Invalid(
        f"{quoted(name)} is not node.unique.name, node.pool, meta.KEY or attr.KEY{nearest}"
    )
