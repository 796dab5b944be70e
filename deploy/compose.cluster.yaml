# Three NATS nodes and two of each service, on one machine. Any one container may stop, and the cell
# goes on. To outlast a machine, run compose.yaml on three of them instead. See docs/operating.md.

name: moorage

x-confined: &confined
  # The owner of the access folder, whose files nobody else can read.
  user: ${MOORAGE_USER:-65532:65532}
  network_mode: host
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges]

x-nats: &nats
  <<: *confined
  image: ${MOORAGE_NATS_IMAGE:-nats:2.11}
  working_dir: /etc/nats
  volumes:
    # The folder, since `moorage access` replaces users.conf by renaming.
    - ${MOORAGE_DIR:-/srv/moorage}/access/nats:/etc/nats:ro
    # Each node has a folder of its own name in it.
    - ${MOORAGE_DIR:-/srv/moorage}/ledger:/var/lib/nats
  restart: always
  stop_signal: SIGINT
  stop_grace_period: 15s

x-moorage: &moorage
  <<: *confined
  image: ${MOORAGE_IMAGE:-localhost/moorage}
  secrets: [services.pem]

x-service: &service
  <<: *moorage
  restart: always
  stop_grace_period: 15s
  healthcheck: {test: [CMD, is-ready], interval: 10s, timeout: 5s, start_period: 1m}

x-supervisor: &supervisor
  <<: *service
  command: [serve, supervisor, --fencing, /run/secrets/fencing.yaml]
  secrets: [services.pem, fencing.yaml]
  init: true

x-gateway: &gateway
  <<: *service
  command: [serve, gateway, --credentials, /run/secrets/gateway.pem, --tokens, /etc/gateway/tokens]
  secrets: [gateway.pem]
  volumes:
    - ${MOORAGE_DIR:-/srv/moorage}/gateway:/etc/gateway:ro

x-environment: &environment
  MOORAGE_CREDENTIALS: /run/secrets/services.pem

services:
  nats-1: {<<: *nats, command: [--config, nats-1.conf]}
  nats-2: {<<: *nats, command: [--config, nats-2.conf]}
  nats-3: {<<: *nats, command: [--config, nats-3.conf]}

  init:
    <<: *moorage
    command: [init, --replicas, "3"]
    environment: *environment
    restart: on-failure

  scheduler-1:
    <<: *service
    command: [serve, scheduler]
    environment: {<<: *environment, MOORAGE_METRICS: "127.0.0.1:9811"}
  scheduler-2:
    <<: *service
    command: [serve, scheduler]
    environment: {<<: *environment, MOORAGE_METRICS: "127.0.0.1:9821"}

  volume-placer-1:
    <<: *service
    command: [serve, volume-placer]
    environment: {<<: *environment, MOORAGE_METRICS: "127.0.0.1:9812"}
  volume-placer-2:
    <<: *service
    command: [serve, volume-placer]
    environment: {<<: *environment, MOORAGE_METRICS: "127.0.0.1:9822"}

  slot-allocator-1:
    <<: *service
    command: [serve, slot-allocator]
    environment: {<<: *environment, MOORAGE_METRICS: "127.0.0.1:9813"}
  slot-allocator-2:
    <<: *service
    command: [serve, slot-allocator]
    environment: {<<: *environment, MOORAGE_METRICS: "127.0.0.1:9823"}

  supervisor-1:
    <<: *supervisor
    environment: {<<: *environment, MOORAGE_METRICS: "127.0.0.1:9814"}
  supervisor-2:
    <<: *supervisor
    environment: {<<: *environment, MOORAGE_METRICS: "127.0.0.1:9824"}

  gateway-1:
    <<: *gateway
    environment: {MOORAGE_LISTEN: "127.0.0.1:8080", MOORAGE_METRICS: "127.0.0.1:9815"}
  gateway-2:
    <<: *gateway
    environment: {MOORAGE_LISTEN: "127.0.0.1:8081", MOORAGE_METRICS: "127.0.0.1:9825"}

secrets:
  services.pem:
    file: ${MOORAGE_DIR:-/srv/moorage}/access/credentials/service-services.pem
  gateway.pem:
    file: ${MOORAGE_DIR:-/srv/moorage}/access/credentials/gateway-gateway.pem
  fencing.yaml:
    file: ${MOORAGE_DIR:-/srv/moorage}/fencing.yaml
