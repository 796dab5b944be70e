"""The services' tables agree with the table of operations."""

from typing import get_type_hints

import pytest

from moorage.control.tables import COMMANDS, RECONCILERS, TABLES
from moorage.messages.operations import OPERATIONS


def test_every_command_has_a_decider():
    assert COMMANDS.keys() == {each for each in OPERATIONS.values() if each.is_command}


@pytest.mark.parametrize("role", TABLES)
def test_each_row_is_in_its_services_table_and_takes_its_operations_request(role):
    for operation, function in (TABLES[role].COMMANDS | TABLES[role].QUERIES).items():
        _, request, _, returned = get_type_hints(function).values()

        assert (operation.role, operation.request) == (role, request)
        assert operation.is_command or returned == operation.reply


def test_no_two_reconcilers_share_a_name():
    assert len(RECONCILERS) == sum(len(table.RECONCILERS) for table in TABLES.values())
