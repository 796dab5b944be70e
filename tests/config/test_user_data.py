import base64
import gzip
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText

import pytest

from moorage.config.user_data import require_user_data
from moorage.domain.errors import Invalid

BODY = "password: hunter2\nruncmd:\n  - [touch, /ready]\n"
CONFIG = f"#cloud-config\n{BODY}"
SCRIPT = "#!/bin/sh\n\techo hunter2\n"
MERGES = f"a: &a {dict.fromkeys(range(400), 0)}\nb: [{'{<<: *a}, ' * 300}]"


def mime(*parts):
    texts = [MIMEText(text, kind, "utf-8") for kind, text in parts]
    return MIMEMultipart(boundary="cut", _subparts=texts).as_string()


UNDERSTOOD = [
    "",
    "#cloud-config",
    CONFIG,
    CONFIG.replace("\n", "\r\n"),
    f"\n\n#Cloud-Config \n---\n{BODY}",
    '#cloud-config\n{"hostname": "web"}',
    "#cloud-config\nwrite_files:\n- content: |\n    all:\n    \tmake\n",
    "#cloud-config\na: &a {b: 1}\nc: {<<: *a}\nc: !!binary aGk=\n",
    "#cloud-config-archive\n- '#!/bin/sh'\n",
    '#cloud-config-jsonp\n[{"op": "add", "path": "/a", "value": 1}]',
    "#include\nhttps://config.example/web\n",
    "#cloud-boothook\necho\n",
    SCRIPT,
    "#!/bin/sh\nsendmail root <<END\nMIME-Version: 1.0\nEND\n",
    "## template: jinja\n#cloud-config\nhostname: {{ v1.instance_id }}\n",
    "## template: jinja\n{% set a = 1 %}\n#!/bin/sh\n",
    mime(("cloud-config", BODY), ("x-shellscript", SCRIPT), ("plain", CONFIG)),
    mime(("part-handler", "def list_types(): ..."), ("x-ours", "anything")),
    "#ps1_sysnative\r\nRestart-Computer\r\n",
    "rem cmd\necho\n",
    "<persist>true</persist>\n<powershell>\nRestart-Computer\n</powershell>",
    "-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----\n",
]
IGNORED = [
    (BODY, "has no header; start it with"),
    ("./user-data.yaml", "has no header"),
    ("<html><script>hunter2</script></html>", "has no header"),
    (f"# cloud-config\n{BODY}", "`#cloud-config`, with no space"),
    (f"---\n{CONFIG}", "not the very first line"),
    (f"# Ann's\n{SCRIPT}", "not the very first line"),
    (f"```yaml\n{CONFIG}```", "not the very first line"),
    (f"\ufeff{CONFIG}", "byte order mark"),
    (f"\n{SCRIPT}", "anything before its `#!`"),
    (base64.encodebytes(CONFIG.encode()).decode(), "it is in base64"),
    (base64.b64encode(gzip.compress(CONFIG.encode(), mtime=0)).decode(), "gzip in base64"),
    ('{"ignition": {"version": "3.4.0"}}', "Ignition"),
    (f"{CONFIG}users:\n\t- ann\n", "line 6 has a tab"),
    ("#cloud-config\npassword:\thunter2\n", "line 2 has a tab"),
    ("#cloud-config\nchpasswd:\n\xa0\xa0expire: false\n", "line 3 has a no-break space"),
    ("#cloud-config\npassword:hunter2\n", "a space after each colon"),
    ("#cloud-config\n- hunter2\n", "`key: value` lines"),
    ("#cloud-config\npassword: *hunter2\n", "not valid YAML at line 2"),
    ("#cloud-config\npassword: !hunter2\n", "not valid YAML at line 2"),
    ("#cloud-config\npassword: hunter2\n  expire: false\n", "not valid YAML at line 3"),
    ("#cloud-config\npassword: hunter2\x1b\n", "line 2 has a control character"),
    ("#cloud-config\nexpiredate: 2030-13-01\n", "looks like a date"),
    (f"{CONFIG}---\n{CONFIG}", "line 5 starts a second"),
    (CONFIG.replace("\n", "\\n"), "real line breaks"),
    (SCRIPT.replace("\n", "\\n"), "real line breaks"),
    (CONFIG.replace("\n", " "), "real line breaks"),
    ("#cloud-config\nhostname: {{ hunter2 }}\n", "line 2 has {{ }}"),
    ("#cloud-config\n## template: jinja\nhostname: '{{ a }}'\n", "make it the first line"),
    (f"## template:jinja\n{CONFIG}", "as `## template: jinja`"),
    (f"## template: jinja\n{BODY}", "needs a header too"),
    (f"#cloud-config-archive\n{BODY}", "list of parts"),
    (f"#cloud-config-jsonp\n{BODY}", "JSON list"),
    (mime(("x-shellscript", SCRIPT), ("cloud-config", "a:\n\tb")), "part 2, line 2 has a tab"),
    (mime(("plain", BODY)), "part 1, it has no header"),
    (mime(("yaml", CONFIG)), "Content-Type is unknown"),
    (mime(("cloud-config", BODY)).replace("--cut", "--cat"), "no line starts a MIME part"),
    (mime(("cloud-config", BODY)).replace("MIME-Version: 1.0\n", ""), "MIME-Version"),
    ("\n" + mime(("cloud-config", BODY)), "must start with its headers"),
    ("#cloud-config\na: " + "[" * 40, "nested past the limit"),
    (f"#cloud-config\n{MERGES}", "far too large"),
]


@pytest.mark.parametrize("text", UNDERSTOOD, ids=lambda text: text[:30])
def test_what_a_guest_acts_on_is_taken(text):
    assert require_user_data(text, "user_data") is None


@pytest.mark.parametrize(("text", "cause"), IGNORED, ids=[cause for _, cause in IGNORED])
def test_what_a_guest_would_ignore_is_refused_and_never_quoted(text, cause):
    with pytest.raises(Invalid) as refusal:
        require_user_data(text, "user_data")

    assert cause in refusal.value.message
    assert "hunter2" not in refusal.value.message
