from tests.upgrade.exports import check_export
from tests.upgrade.releases import HERE


async def test_an_export_with_every_kind_of_event_means_the_same_to_both_releases(old, new):
    await check_export(old, new, HERE.parent / "compatibility/fixtures/export-1.jsonl")
