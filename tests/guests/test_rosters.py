"""Rosters, as spreadsheets save them."""

import pytest

from moorage.client import Invalid, RosterRow
from moorage.config.rosters import read_roster
from tests.keys import ED25519 as KEY

ROWS = (
    RosterRow(name="desk-1", owner="ada", ssh_keys=(KEY,), labels={"seat": "1, left"}),
    RosterRow(name="desk-2", owner="bo", labels={"seat": "2"}),
)
PLAIN = f'name,owner,key,seat\ndesk-1,ada,{KEY},"1, left"\ndesk-2,bo,,2\n'


def read(tmp_path, text, stem=None, encoding="utf-8"):
    (tmp_path / "roster.csv").write_bytes(text.encode(encoding))
    return read_roster(tmp_path / "roster.csv", stem)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (PLAIN, "utf-8"),
        (PLAIN.replace("\n", "\r\n"), "utf-8-sig"),
        (f"Name\tOwner\tSSH Key\tSeat\rDesk-1\tAda\t{KEY}\t1, left\rdesk-2\tBO\t\t2", "utf-16"),
        (
            "sep=;\nName;;;\n;;;\nNAME;USER;ssh_key;label:seat;\n"
            f"desk-1;ada;{KEY};1, left;\n;;;\ndesk-2;bo;;2\n",
            "utf-8",
        ),
        (
            "Class of 2027, room 4\n\n,name, owner ,key,labels\n"
            f',desk-1, ada,{KEY}, "seat=1, left"\n,desk-2,bo,,seat=2;',
            "utf-8",
        ),
    ],
    ids=["plain", "excel", "unicode-text", "title-and-semicolons", "typed"],
)
def test_any_spreadsheets_file_gives_the_same_rows(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding=encoding) == ROWS


def test_with_no_names_the_instances_are_called_after_their_owners(tmp_path):
    assert [row.name for row in read(tmp_path, "Owner\nada\nOwner\nbo\n", "desk")] == [
        "desk-ada",
        "desk-bo",
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("desk-1,ada\n", "no row is a header"),
        ("name,owner\n\n", "line 1: no row follows"),
        ("owner\nada\n", "no column `name`"),
        ("name,ownr\na,b\n", "meant to be `owner`"),
        ("name,user,owner\na,b,c\n", "two columns give the owner"),
        ("name\nAda Lovelace\n", "line 2: .* as in ada-lovelace"),
        ("name\na\n\nA\n", "line 4: an earlier row is called a too"),
        ("name,seat\na,1,left\n", "line 2: a cell is under no heading"),
        ("name,seats\na,1\nTotal,1\n", "line 3: the last row says 'Total'"),
        (f"name,access\na,{KEY}\n", "line 2: the column 'access' holds an SSH key"),
        ("name,user\nAda Lovelace,ada\n", "call that column `person`"),
        ("name,Group (A/B)\na,A\n", "line 1: the heading of a label"),
        ("name,seat\n,1\n", "line 2: the row has no name"),
        ('name,seat\na,"1\nb,2\n', "never closed"),
        (f"name,key\na,{KEY[:40]}\n", "line 2: the key of a: the key is cut short"),
        ("name\n" + "".join(f"a{n}\n" for n in range(5000)), "past the limit of 1,000"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_unclear_is_refused_with_its_line(tmp_path, text, words):
    with pytest.raises(Invalid, match=words):
        read(tmp_path, text)
