"""The lifecycle's table, and the diagram that is drawn from it."""

from collections import Counter

from moorage.domain.guests.lifecycle import TRANSITIONS, Phase, Trigger


def diagram():
    """Mermaid. A set of phases that several rows share is drawn once, as a hexagon."""
    uses = Counter(row.sources for row in TRANSITIONS)
    shared = {sources: f"any{n}" for n, sources in enumerate((s for s in uses if uses[s] > 1), 1)}
    lines = ["flowchart LR"]
    lines += [f'{node}{{{{"any of {", ".join(sources)}"}}}}' for sources, node in shared.items()]
    for sources, trigger, target in TRANSITIONS:
        whole = next((each for each in shared if set(each) <= set(sources)), ())
        nodes = [shared[whole]] if whole else []
        nodes += [source for source in sources if source not in whole]
        lines.append(f"{' & '.join(nodes)} -- {trigger} --> {target}")
    return "\n    ".join(lines)


def test_the_docs_draw_the_table(pytestconfig):
    page = (pytestconfig.rootpath / "docs/architecture.md").read_text()

    assert f"```mermaid\n{diagram()}\n```" in page, f"the diagram should be:\n{diagram()}"


def test_a_trigger_leads_to_one_phase_and_nothing_leads_out_of_deleting():
    steps = [(source, row.trigger) for row in TRANSITIONS for source in row.sources]

    assert len(steps) == len(set(steps))
    assert {source for source, _ in steps} == set(Phase) - {Phase.DELETING}
    assert {trigger for _, trigger in steps} == set(Trigger)
    assert {row.target for row in TRANSITIONS} == set(Phase)
