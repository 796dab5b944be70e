from tests.keys import key_line

KEY = key_line("ssh-ed25519", bytes(32))
WHOLE = f"""
projects:
  - {{name: lab, share: {{t4: 1}}, limits: {{memory: 64GiB}}, members: [ada]}}
networks:
  - {{name: default, subnet: 10.0.8.0/24, gateway: 10.0.8.1}}
images:
  - {{name: tiny, source: /images/tiny, sha256: {"a" * 64}, format: raw, size: 64MiB}}
volumes:
  - {{name: data, project: lab, size: 1GiB}}
instances:
  - name: desk
    project: lab
    count: 2
    vcpus: 1
    memory: 1GiB
    image: tiny
    disks: [1GiB]
    gpus: [{{profile: nvidia-232}}]
    networks: [default]
    labels: {{role: desk}}
    user_data: "#cloud-config\\npassword: one\\n"
    ssh_keys: [{KEY}]
  - {{name: db, project: lab, vcpus: 1, memory: 1GiB, volumes: [data]}}
"""


def one(more="", name="web"):
    return f"instances:\n  - name: {name}\n    vcpus: 1\n    memory: 1GiB\n    {more}\n"
