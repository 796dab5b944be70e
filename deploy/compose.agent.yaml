# A host's agent as a container, beside the host's own libvirtd. See docs/operating.md.
#
# It cannot make vGPUs or pass a card through: that takes a writable /sys and the driver's tools.
# A host with GPUs runs moorage-agent.service instead.

name: moorage-agent

services:
  agent:
    image: ${MOORAGE_AGENT_IMAGE:-localhost/moorage-agent}
    # To see the host's bridges and its name.
    network_mode: host
    uts: host
    read_only: true
    tmpfs: [/tmp]
    security_opt: [no-new-privileges]
    init: true
    environment:
      MOORAGE_METRICS: "127.0.0.1:9810"
    volumes:
      - ${MOORAGE_AGENT_DIR:-/etc/moorage}:/etc/moorage:ro
      # The folder, since a new libvirtd makes a new socket.
      - /run/libvirt:/run/libvirt
      # After a restart of libvirtd, only its logs tell a guest's crash from its power-off.
      - /var/log/libvirt/qemu:/var/log/libvirt/qemu:ro
      # TPMs' state, and the list by which libvirt-guests shows that the host is shutting down.
      - /var/lib/libvirt:/var/lib/libvirt
      # Certificates for other hosts' libvirtd, and the list of those that are revoked.
      - /etc/pki:/etc/pki
      # A guest's profile admits it to its TPM's state.
      - /etc/apparmor.d/libvirt:/etc/apparmor.d/libvirt
      # libvirtd must find each file at the path that the agent gives it.
      # Add every pool outside state_dir, and every folder of images, in the same way.
      - ${MOORAGE_STATE_DIR:-/var/lib/moorage}:${MOORAGE_STATE_DIR:-/var/lib/moorage}
    restart: always
    stop_grace_period: 15s
    healthcheck: {test: [CMD, is-ready], interval: 10s, timeout: 5s, start_period: 1m}
