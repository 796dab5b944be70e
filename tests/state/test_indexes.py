"""An index follows every change of a row."""

from msgspec.structs import replace

from tests.harness import host, offline, pool, vm


def test_renamed_rows_are_found_under_their_new_names_alone():
    planner = offline(host("node", storage=[pool()]))
    planner.create(vm("web", disks_mib=(1,)))
    cell = planner.cell
    instance, volume = cell.instance("web"), cell.volume("web-disk1")

    cell.instances.put(instance.id, replace(instance, name="www"))
    cell.volumes.put(volume.id, replace(volume, name="data"))

    assert (list(cell.instances_named.terms()), cell.instance("www").id) == (["www"], instance.id)
    assert (list(cell.volumes_named.terms()), cell.volume("data").id) == (["data"], volume.id)
