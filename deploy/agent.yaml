# /etc/moorage/agent.yaml. Every key is optional, and docs/reference/files.md has them all.
# After a change: systemctl restart moorage-agent. That touches no guest.

# From this host's invitation. The file also names the cell and its NATS nodes.
credentials: /etc/moorage/agent.pem

# The NAME of those credentials, if that is not the short host name.
#name: gpu-1

# For --node-pool and for constraints.
#node_pool: default
#meta: {rack: a}

# The bridge behind each name that `instance create --network` may ask for.
#networks: {lan: br0}

# What the host keeps for itself, and how far it is overcommitted.
#reserved_cpus: 0
#reserved_memory_mib: 2048
#cpu_ratio: 1
#memory_ratio: 1

# The agent's notes, console logs and cloud-init disks.
#state_dir: /var/lib/moorage

# Where /healthz, /readyz and /metrics are served. See docs/operating.md.
#metrics: 127.0.0.1:9810

# Without this there is one pool, `local`, in state_dir. Each folder must exist.
# Mark a shared one once, with `moorage agent mark-shared PATH`. See docs/storage.md.
#storage:
#  - {name: local, path: /srv/volumes}
#  - {name: nfs, path: /mnt/volumes, shared: true}

# An image's file must be one that everyone on this host may read, or lie under one of these.
#image_folders: [/srv/images]

# vGPUs are found without this. `moorage agent discover` shows what is. See docs/gpus.md.
#gpus:
#  exclude_profiles: ["*A", "*B"]
#  managed_mig: ["0000:41:00.0"]
#  mixed_sizes: ["0000:c1:00.0"]
#  passthrough:
#    - address: "0000:af:00.0"

# Where other hosts reach this one's libvirtd, to move guests to it.
# With no /dev/kvm, `domain_type: qemu` emulates the CPU.
#libvirt:
#  address: qemu+tls://gpu-1.example/system
#  domain_type: kvm
