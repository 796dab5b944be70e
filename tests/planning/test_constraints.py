import json
import os
from pathlib import Path

import pytest

from moorage.domain.constraints import Constraint
from moorage.domain.errors import Invalid
from moorage.domain.fleet.hosts import Claimant, Host, Inventory, Resource
from moorage.planning.constraints.operators import compile_constraint, parse_constraint


def host(**meta):
    inventory = Inventory(
        cpus=Resource(8),
        memory_mib=Resource(8192),
        node_pool="render",
        meta={key: value for key, value in meta.items() if value is not None},
        attributes={"kernel.version": "6.8.0-45-generic"},
    )
    return Host("gpu-1", Claimant("identity"), inventory, 1)


def answer(left, operator, right):
    try:
        satisfies = compile_constraint(Constraint("${meta.left}", operator, right))
    except Invalid:
        return "invalid"
    return satisfies(host(left=left))


@pytest.mark.parametrize(
    ("left", "operator", "right", "expected"),
    [
        ("r1", "==", "r1", True),
        ("r1", "=", "R1", False),
        ("r1", "=", "", "invalid"),
        (None, "!=", "r1", True),
        ("r1", "!=", "", "invalid"),
        ("24", ">", "8", True),
        ("+007", ">=", "7", True),
        (" 24", ">", "8", False),
        ("\N{ARABIC-INDIC DIGIT ONE}", "<", "8", False),
        ("2.5", "<", "10", True),
        ("0x1p4", ">", "9", True),
        ("0x10", ">", "9", False),
        ("1__0", ">", "9", False),
        ("1e999", ">", "9", False),
        ("-infinity", "<", "-5", True),
        ("9223372036854775809", ">", "9223372036854775808", False),
        ("1" * 5000, ">", "9", False),
        ("", "regexp", "", True),
        ("zoné-4", "regexp", r"^zon.-(\d)$", True),
        ("a" * 100, "regexp", "(a+)+b", False),
        ("r1", "regexp", "(", "invalid"),
        ("ssd,nvme", "set_contains", "nvme", True),
        ("ssd,nvme", "set_contains_all", "nvme,hdd", False),
        ("ssd,nvme", "set_contains_any", "hdd, nvme", True),
        ("v550.54.14", "version", ">=550,<560", True),
        ("550.90.07", "version", "= 550.90.7", True),
        ("1.9", "version", "~> 1.2", True),
        ("1.1", "version", "~> 1.2", False),
        ("1.3.0", "version", "~> 1.2.0", False),
        ("1", "version", "~> 1.0.0", True),
        ("2.0rc2", "version", "> 2.0rc1", True),
        ("2.0-rc1", "version", "< 3", False),
        ("2.0-rc1", "version", "!= 2.0", True),
        ("2.0", "version", "~> 2.0-rc1", False),
        ("unknown", "version", "!= 1", False),
        ("1", "version", ">= 1,", "invalid"),
        ("2.0-rc1", "semver", "< 3", True),
        ("2.0.0-rc.10", "semver", "> 2.0.0-rc.9", True),
        ("2.0.0-rc", "semver", "> 2.0.0-99", True),
        ("2.0.0-rc", "semver", "< 2.0.0-rc.1", True),
        ("2.0rc1", "semver", "< 3", False),
        ("2.0.0", "semver", "~> 2.0", "invalid"),
        ("", "is_set", "", True),
        (None, "is_not_set", "", True),
    ],
    ids=lambda value: str(value)[:24],
)
def test_operators(left, operator, right, expected):
    assert answer(left, operator, right) == expected


def test_answers_are_those_observed_on_nomad():
    folder = os.environ.get("MOORAGE_TEST_DATA")
    if not folder or not (path := Path(folder, "constraints.json")).exists():
        pytest.skip("MOORAGE_TEST_DATA does not name a folder that holds constraints.json")
    facts = json.loads(path.read_text())["facts"]

    wrong = [
        fact
        for fact in facts
        if answer(fact["left"], fact["operator"], fact["right"]) != fact["expected"]
    ]

    assert facts
    assert wrong == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("node.unique.name = gpu-1", True),
        ("${node.pool} = render", True),
        ("attr.kernel.version semver >= 5.18", True),
        ("meta.rack = ${meta.home}", True),
        ("meta.rack = meta.home", False),
        ("node.unique.name regexp ${meta.names}", True),
        ("node.unique.name regexp ${meta.broken}", False),
        ("meta.absent != ${meta.rack}", True),
        ("meta.absent < ${meta.rack}", False),
    ],
)
def test_either_side_may_be_an_attribute(text, expected):
    satisfies = compile_constraint(parse_constraint(text))

    assert satisfies(host(rack="a", home="a", names="^gpu-", broken="(")) is expected


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("meta.rack=a", ("meta.rack", "=", "a")),
        ("meta.rack!=b", ("meta.rack", "!=", "b")),
        ("  meta.rack \t==   a \r\n", ("meta.rack", "==", "a")),
        ("${meta.floor}>=-1", ("${meta.floor}", ">=", "-1")),
        ("meta.room = Hall 2, east", ("meta.room", "=", "Hall 2, east")),
        ("meta.room = ' Hall 2'", ("meta.room", "=", " Hall 2")),
        ('meta.room is "not known"', ("meta.room", "is", "not known")),
        ("meta.args=a=b", ("meta.args", "=", "a=b")),
        ("attr.driver version >= 550, < 560", ("attr.driver", "version", ">= 550, < 560")),
        ("attr.driver version~>5.1", ("attr.driver", "version", "~>5.1")),
        ("meta.rack is_set", ("meta.rack", "is_set", "")),
    ],
)
def test_constraints_are_read_as_people_type_them(text, parts):
    assert parse_constraint(text) == Constraint(*parts)


@pytest.mark.parametrize(
    ("text", "cure"),
    [
        ("", "ATTRIBUTE OPERATOR VALUE"),
        ("meta.rack", "ATTRIBUTE OPERATOR VALUE"),
        ("meta.rack =", "needs a value"),
        ("meta.rack regex ^a", "did you mean regexp?"),
        ("meta.rack =~ ^a", "did you mean regexp?"),
        ("meta.rack is-set", "did you mean is_set?"),
        ("meta.rack is not a", "use !="),
        ("meta.rack b", "use one of = =="),
        ("meta.rack distinct_property", "anti-affinity"),
        ("meta.rack is_set a", "takes no value"),
        ("rack = a", "did you mean meta.rack?"),
        ("node.name = a", "did you mean node.unique.name?"),
        ("meta. = a", "meta.KEY"),
        ("meta.rack = ${env.HOME}", "meta.KEY"),
        ("meta.rack regexp a(?!b)", "no lookaround"),
        ("meta.rack regexp (\\pL{900}){900}", "RE2"),
        ("attr.driver version latest", "as in >= 1.2"),
    ],
)
def test_a_mistake_gets_its_cure_and_nothing_on_standard_error(text, cure, capfd):
    with pytest.raises(Invalid) as refusal:
        parse_constraint(text)

    assert cure in refusal.value.message
    assert capfd.readouterr().err == ""
