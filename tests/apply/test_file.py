import pytest

from moorage.cli.commands.apply.file import read_cell_file
from moorage.client import Invalid
from tests.apply.examples import one


def read(tmp_path, text):
    (path := tmp_path / "cell.yaml").write_text(text)
    file = read_cell_file(path)
    file.in_project("default").require_unique_names()
    return file


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "none of the lists"),
        ("instances:\n", "none of the lists"),
        ("\nname: My Site\ninstances: []", "line 2: name"),
        ("instance: []", "line 1: .*instances"),
        ("instances:\n  - name: web\n", "line 2: this entry needs vcpus, memory"),
        (one("boot_size: 4"), "line 5: .*boot_size '4' is not a size"),
        (one("memory_mib: 4"), "line 4: .*both memory and memory_mib"),
        (one("count: 0"), "line 5: count must be"),
        (one("dry_run: true"), "line 5: dry_run has no meaning"),
        (one("file_id: other"), "line 5: .*file_id"),
        (one("ssh_keys: [nonsense]"), "line 2: SSH key 1 is not"),
        (one("count: 2") + "  - {name: web-2, vcpus: 1, memory: 1G}", "line 6: .* on line 2"),
        ("networks:\n  - name: a\n    subnet: 10.0.0.1/24", "line 2: .*did you mean 10.0.0.0/24"),
        ("projects:\n  - name: a\n    members: [Ada]", "line 3: members: 'Ada' is not"),
        ("projects:\n  - name: a\n    limits: {cpus: 1}", "line 3: .*cpus"),
        ("images:\n  - name: a\n    source: /a\n    checksum: abc", "line 4: checksum"),
    ],
)
def test_a_mistake_is_refused_with_its_line(tmp_path, text, error):
    with pytest.raises(Invalid, match=error):
        read(tmp_path, text)


def test_an_images_path_counts_from_the_file(tmp_path):
    (image,) = read(tmp_path, "images: [{name: a, source: disks/a.raw}]").images

    assert image.wanted.source == str(tmp_path / "disks/a.raw")
