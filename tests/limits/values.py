"""For each field of each command, values at its limits and past them.

The limits are written out as docs/reference/limits.md states them, and not imported.
"""

import typing

import msgspec

from tests.keys import ED25519

KIB = 1024
WIDE = "\N{MATHEMATICAL DOUBLE-STRUCK CAPITAL X}"
"""It takes four bytes."""
HOSTS = [letter * 63 for letter in "abc"]
INSTANCE, IMAGE, VOLUME, POOL, NETWORK = (letter * 63 for letter in "imvpn")
NODE_POOL, GROUP, PROJECT, USER = (letter * 63 for letter in "ogju")
CPUS, SIZE = 1_000_000, 2**50
TEN_YEARS_S = 3650 * 86400
PAST_NAME = "a" * 64


def pairs(count=64, key_chars=128, value="x" * 1024):
    return {f"{number:02}".ljust(key_chars, "k"): value for number in range(count)}


def constraints(count=64, chars=1024, letter="x"):
    """Every host meets them."""
    return [
        {"attribute": "node.pool", "operator": "!=", "value": f"{n:02}".ljust(chars - 13, letter)}
        for n in range(count)
    ]


def ssh_keys(count=32, size=4 * KIB):
    return [f"{ED25519} ".ljust(size, "c")] * count


def _each(field, values, **beside):
    return [{field: value} | beside for value in values]


def _field(field, at, past, **beside):
    return field, (_each(field, at, **beside), _each(field, past, **beside))


def _number(field, most, least=1, **beside):
    return _field(field, [least, most], [least - 1, most + 1, most * 1000, 10**20], **beside)


def _name(field, *at):
    return _field(field, at, [PAST_NAME, "a" * 500 * KIB])


def _pairs(field, **beside):
    at = [pairs(), pairs(value=WIDE * 1024), pairs(value='"' * 1024)]
    return _field(field, at, [pairs(65), pairs(1, 129), pairs(1, value="x" * 1025)], **beside)


def _gpus(*counts):
    return [{"profile": "T4-1Q", "count": count} for count in counts]


def _rows(count, **fields):
    return [{"name": f"{number:04}".ljust(63, "r")} | fields for number in range(count)]


_BATCH = "w" * 58
_LONGEST_ADDRESS = "fdff:ffff:ffff:ffff:ffff:ffff:ffff:fffe"

# Each value is a part of a request, since some need another field beside them.
VALUES = dict(
    [
        _field("request_id", [], ["r" * 129]),
        _name("name"),
        _name("instance", INSTANCE),
        _name("image", IMAGE),
        _name("storage", POOL),
        _name("node_pool", NODE_POOL),
        _name("host", *HOSTS),
        _name("to", *HOSTS),
        _name("anti_affinity", GROUP),
        _name("project", "default"),
        _name("owner", USER),
        _name("file_id", "f" * 63),
        _name("user", USER),
        _field("volume", [VOLUME, WIDE * 1024], ["v" * 1025]),
        _field("volumes", [[VOLUME], ["v" * 1024] * 16], [["v" * 1025], ["v"] * 17]),
        _field("names", [[INSTANCE] * 1000], [[INSTANCE] * 1001, [PAST_NAME]], labels={}),
        _field("networks", [[NETWORK] * 4], [[NETWORK] * 5, [PAST_NAME]]),
        _field("cdroms", [[IMAGE] * 2], [[IMAGE] * 3, [PAST_NAME]]),
        _field(
            "each",
            [_rows(1000), _rows(1, owner=USER, labels=pairs(), ssh_keys=ssh_keys())],
            [_rows(1001), _rows(1, labels=pairs(65)), _rows(1, ssh_keys=ssh_keys(33))],
        ),
        _field("subnet", ["fd00::/8"], ["fd00::/" + "8" * 500 * KIB]),
        _field("gateway", [_LONGEST_ADDRESS], ["f" * 500 * KIB]),
        _field("range", [f"fd00::1-{_LONGEST_ADDRESS}"], ["f" * 500 * KIB]),
        _field("dns", [[_LONGEST_ADDRESS] * 8], [[_LONGEST_ADDRESS] * 9]),
        _number("keep", 1000),
        _field(
            "spread_by", ["meta." + "00".ljust(128, "k")], ["meta." + "k" * 129], anti_affinity="g"
        ),
        _number("vcpus", CPUS),
        _number("memory_mib", SIZE),
        _number("add_vcpus", CPUS, least=-CPUS, vcpus=None),
        _number("add_memory_mib", SIZE, least=-SIZE, memory_mib=None),
        _number("size_mib", SIZE),
        _number("boot_size_mib", SIZE, image=IMAGE),
        _number("parallel", 64),
        _number("priority", 1_000_000, least=-1_000_000),
        _number("lease_s", TEN_YEARS_S),
        _number("add_lease_s", TEN_YEARS_S),
        _number("min_run_s", TEN_YEARS_S, least=0),
        _field(
            "share",
            [dict.fromkeys(pairs(), 1_000_000), {WIDE * 1024: 0}, {"T4": 0}],
            [dict.fromkeys(pairs(65), 1), {"m" * 1025: 1}, {"T4": 1_000_001}, {"T4": -1}],
        ),
        _field(
            "limits",
            [{"vcpus": 10**18 - 1, "storage_mib": SIZE}],
            [{"vcpus": 10**18}, {"instances": -1}, {"storage_mib": SIZE + 1}, {"cards": 1}],
        ),
        _number("grace_s", 86400, least=0),
        _number("count", 1000, name=_BATCH, min_count=1, first=1),
        _number("min_count", 1000, name=_BATCH, count=1000, first=1),
        _number("first", 10**18 - 1, least=0, name="w" * 44, count=1, min_count=1),
        _field("disks_mib", [[1] * 16, [SIZE]], [[1] * 17, [SIZE + 1], [0], [1] * 100_000]),
        _field(
            "gpus",
            [_gpus(16), _gpus(*[1] * 16), [{"profile": WIDE * 1024}]],
            [_gpus(17), _gpus(*[1] * 17), _gpus(10**7), _gpus(0), [{"profile": "p" * 1025}]],
        ),
        _field(
            "constraints",
            [constraints(), constraints(letter=WIDE)],
            [constraints(65), constraints(1, 1025)],
        ),
        _pairs("labels"),
        _pairs("set_labels"),
        _field("unset_labels", [list(pairs())], [list(pairs(65)), list(pairs(1, 129))]),
        _pairs("parameters"),
        _field(
            "user_data",
            ["#!sh" + each * 4 * (16 * KIB - 1) for each in "x\x01"]
            + ["#!sh" + WIDE * (16 * KIB - 1)],
            ["x" * (64 * KIB + 1), WIDE * 16 * KIB + "x"],
        ),
        _field(
            "ssh_keys",
            [ssh_keys()],
            [ssh_keys(33), ssh_keys(1, 4 * KIB + 1), [ssh_keys(1, 4 * KIB - 1)[0] + WIDE]],
        ),
        _field("card", [WIDE * 1024], ["c" * 1025]),
        _field("reason", [WIDE * 200], ["r" * 201]),
        _field("source", ["/" + WIDE * 1023], ["/" + "s" * 1024]),
        _field("sha256", ["f" * 64], ["f" * 65]),
        _field("unpacked_sha256", ["f" * 64], ["f" * 65]),
    ]
)

_LEAST = {
    "instance": INSTANCE,
    "names": [INSTANCE],
    "volume": VOLUME,
    "user": USER,
    # So that only a few of a large batch fit.
    "vcpus": CPUS // 4,
    "memory_mib": 64,
    "size_mib": 1,
    "min_run_s": 0,
    "subnet": "fd00::/8",
    "source": "/s",
    "sha256": "0" * 64,
    "format": "raw",
    "accept_data_loss": True,
}
_NAMES = {
    "instance": INSTANCE,
    "image": IMAGE,
    "volume": VOLUME,
    "host": HOSTS[0],
    "project": PROJECT,
    "network": NETWORK,
    "snapshot": "s" * 63,
}


def request(operation, part):
    """A request that is small, and within every limit, but for `part`."""
    known = _LEAST | {"name": _NAMES.get(operation.verb.partition(".")[0])}
    if part.get("labels"):  # Instances are chosen by name or by label, and not both.
        del known["names"]
    if operation.verb == "instance.update" and not part.keys() & {
        "lease_s",
        "add_lease_s",
        "owner",
    }:
        known |= {"no_lease": True, "no_owner": True}  # It must change something.
    if operation.verb == "host.rebalance" and "count" in part:
        part = {"count": part["count"], "gpus": part.get("gpus", _gpus(1))}
    fields = operation.request.__struct_fields__
    return {field: known[field] for field in fields if field in known} | part


def values(operation):
    """For each field, the parts of requests that are at its limits, and those past them."""
    for field in msgspec.structs.fields(operation.request):
        if choices := _choices(field.type):
            yield _each(field.name, choices), []
        else:
            assert field.name in VALUES, f"state the limits of {field.name} of {operation.verb}"
            yield VALUES[field.name]


def _choices(kind):
    if typing.get_origin(kind) is dict:
        return []
    if kind is bool:
        return [False, True]
    if typing.get_origin(kind) is typing.Literal:
        return list(typing.get_args(kind))
    return [choice for each in typing.get_args(kind) for choice in _choices(each)]
