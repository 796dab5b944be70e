# A cell on one machine: NATS, every control service, and the gateway. See docs/operating.md.
#
# All use the machine's own network, so they reach NATS by the name in its certificate, as hosts do.
# Only NATS listens off loopback.
#
# They may start in any order: a service waits for NATS, and then for `init` to make the ledger.
# `depends_on` would not hold at boot, and podman cannot follow it through `init`.

name: moorage

x-confined: &confined
  # The owner of the access folder, whose files nobody else can read.
  user: ${MOORAGE_USER:-65532:65532}
  network_mode: host
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges]

x-moorage: &moorage
  <<: *confined
  image: ${MOORAGE_IMAGE:-localhost/moorage}
  secrets: [services.pem]

x-service: &service
  <<: *moorage
  # Podman starts no other kind at boot.
  restart: always
  # On SIGTERM a service finishes what is in flight.
  stop_grace_period: 15s
  healthcheck: {test: [CMD, is-ready], interval: 10s, timeout: 5s, start_period: 1m}

x-environment: &environment
  MOORAGE_CREDENTIALS: /run/secrets/services.pem

services:
  nats:
    <<: *confined
    image: ${MOORAGE_NATS_IMAGE:-nats:2.11}
    working_dir: /etc/nats
    command: [--config, "${MOORAGE_NATS_NODE:-nats-1}.conf"]
    volumes:
      # The folder, since `moorage access` replaces users.conf by renaming.
      - ${MOORAGE_DIR:-/srv/moorage}/access/nats:/etc/nats:ro
      - ${MOORAGE_DIR:-/srv/moorage}/ledger:/var/lib/nats
    restart: always
    # It shuts down as cleanly on SIGTERM, but 2.10 then exits with 1.
    stop_signal: SIGINT
    stop_grace_period: 15s

  init:
    <<: *moorage
    command: [init]
    environment: *environment
    restart: on-failure

  scheduler:
    <<: *service
    command: [serve, scheduler]
    environment: {<<: *environment, MOORAGE_METRICS: "127.0.0.1:9811"}

  volume-placer:
    <<: *service
    command: [serve, volume-placer]
    environment: {<<: *environment, MOORAGE_METRICS: "127.0.0.1:9812"}

  slot-allocator:
    <<: *service
    command: [serve, slot-allocator]
    environment: {<<: *environment, MOORAGE_METRICS: "127.0.0.1:9813"}

  supervisor:
    <<: *service
    command: [serve, supervisor, --fencing, /run/secrets/fencing.yaml]
    environment: {<<: *environment, MOORAGE_METRICS: "127.0.0.1:9814"}
    secrets: [services.pem, fencing.yaml]
    # It reaps what a fence agent leaves behind.
    init: true

  gateway:
    <<: *service
    command: [serve, gateway, --credentials, /run/secrets/gateway.pem, --tokens, /etc/gateway/tokens]
    secrets: [gateway.pem]
    volumes:
      - ${MOORAGE_DIR:-/srv/moorage}/gateway:/etc/gateway:ro
    environment:
      MOORAGE_LISTEN: ${MOORAGE_LISTEN:-127.0.0.1:8080}
      MOORAGE_METRICS: "127.0.0.1:9815"
      # Off loopback it needs the first two, as paths under /etc/gateway, or the third.
      MOORAGE_TLS_CERT: ${MOORAGE_TLS_CERT:-}
      MOORAGE_TLS_KEY: ${MOORAGE_TLS_KEY:-}
      MOORAGE_PLAIN_HTTP: ${MOORAGE_PLAIN_HTTP:-false}

secrets:
  services.pem:
    file: ${MOORAGE_DIR:-/srv/moorage}/access/credentials/service-services.pem
  gateway.pem:
    file: ${MOORAGE_DIR:-/srv/moorage}/access/credentials/gateway-gateway.pem
  fencing.yaml:
    file: ${MOORAGE_DIR:-/srv/moorage}/fencing.yaml
