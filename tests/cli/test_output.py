import sys

from moorage.cli.render.cards import show_fits
from moorage.cli.render.console import ConsolePrinter
from moorage.cli.render.output import folded, table
from moorage.domain.gpus.card_use import CardUse, vacancies
from moorage.domain.gpus.catalogue import BUILT_IN_CARDS


def test_a_table_cuts_nothing_and_obeys_nothing():
    name = "a" * 63

    lines = table(("NAME", "UNUSED", "DETAIL"), [(name, None, "[red]\x1b[2J\n"), ("b", "", "")])

    assert [line.split() for line in lines] == [
        ["NAME", "DETAIL"],
        [name, r"[red]\x1b[2J\n"],
        ["b", "-"],
    ]


def test_the_profiles_of_a_t4_take_five_items():
    model = BUILT_IN_CARDS["T4"]
    fits = {profile.name: vacancies(CardUse(model), profile.name) for profile in model.profiles}

    assert show_fits(fits) == [
        "16 x T4-1{Q,A,B,B4}",
        "8 x T4-2{Q,A,B,B4}",
        "4 x T4-4{Q,C,A}",
        "2 x T4-8{Q,C,A}",
        "1 x T4-16{Q,C,A}",
    ]


def test_profiles_are_written_together_only_if_equally_many_fit():
    fits = {"T4-4Q": 3, "T4-4C": 1, "T4-4A": 3, "T4-8Q": 0, "mtty-2": 12}

    assert show_fits(fits) == ["3 x T4-4{Q,A}", "1 x T4-4C", "12 x mtty-2"]


def test_a_list_folds_between_its_items_on_a_terminal_only(monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    items = ["1 x a", "2 x b", "3 x c"]

    monkeypatch.setattr(sys.stdout, "isatty", lambda: False)
    assert list(folded("fits ", items)) == ["fits 1 x a, 2 x b, 3 x c"]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert list(folded("fits ", items)) == ["fits 1 x a, 2 x b,", "     3 x c"]


def test_a_guest_cannot_steer_the_terminal(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    printer = ConsolePrinter(as_json=False)

    printer.print(b"\x1b[2J\x1b[1;1Hcaf\xc3")
    printer.print(b"\xa9\x07\r\n\x1b")

    assert capsys.readouterr().out == "café\n"
