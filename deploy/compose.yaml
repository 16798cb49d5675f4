# A whole cluster on one machine. docs/operations/cluster.md says how to run it.
#
# In .env, NATS_PASSWORD may hold only letters and digits. That file can also set these, whose
# defaults are below:
#
#   ROOST_BASE                      The base image, which decides the functions' Python.
#   ROOST_IMAGE, NATS_IMAGE         The images of Roost and NATS.
#   POSTGRES_IMAGE                  PostgreSQL 15 to 18. To change it, back up and restore.
#   ROOST_LISTEN_1, ROOST_LISTEN_2  Where the controllers are published.
#
# To build without a network, first run this in the project's root, with the base image's Python:
#
#   pip download -d deploy/wheels -c requirements-dev.txt '.[cluster]' hatchling

x-roost: &roost
  image: ${ROOST_IMAGE:-roost:local}
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Running calls get 30 s to finish, and then their results have to be delivered.
  stop_grace_period: 60s

x-checked: &checked
  interval: 2s
  timeout: 5s
  retries: 10
  start_period: 60s

x-controller: &controller
  <<: *roost
  environment:
    ROOST_BUS: nats://roost:${NATS_PASSWORD:?set it in deploy/.env}@nats:4222
    ROOST_STORE: postgresql://roost@postgres/roost
    PGPASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    ROOST_TOKEN: ${ROOST_TOKEN:?set it in deploy/.env}
    ROOST_KEY: ${ROOST_KEY:?set it in deploy/.env, to what `openssl rand -hex 24` prints}
  networks: [default, store]
  depends_on:
    nats: {condition: service_healthy}
    postgres: {condition: service_healthy}
  healthcheck:
    <<: *checked
    # A standby answers with the leader's health.
    test:
      - CMD
      - python3
      - -c
      - |
        from http.client import HTTPConnection
        (server := HTTPConnection("127.0.0.1", 7667)).request("GET", "/healthz")
        raise SystemExit(server.getresponse().status != 200)
    interval: 5s

services:
  nats:
    image: ${NATS_IMAGE:-nats:2.10-alpine}
    command: nats-server --config /etc/nats/roost.conf
    restart: unless-stopped
    environment:
      # NATS parses the value, and without the quotes would take some passwords for numbers.
      NATS_PASSWORD: '"${NATS_PASSWORD:?set it in deploy/.env}"'
    volumes: ["./nats.conf:/etc/nats/roost.conf:ro", "nats:/data"]
    healthcheck:
      <<: *checked
      test: wget -q -O /dev/null http://127.0.0.1:8222/healthz

  postgres:
    image: ${POSTGRES_IMAGE:-postgres:15}
    restart: unless-stopped
    environment:
      # From 18 on, the image would keep its data elsewhere than in the volume.
      PGDATA: /var/lib/postgresql/data
      POSTGRES_USER: roost
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    # Out of the reach of functions.
    networks: [store]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *checked
      # By TCP, since the image first runs a temporary server that has only a socket.
      test: pg_isready -q -h 127.0.0.1 -U roost

  controller-1:
    <<: *controller
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args:
        BASE: ${ROOST_BASE:-python:3.12-slim}
    command: >-
      serve --host 0.0.0.0 --port 7667 --nodes 0 --blobs /blobs --fsync
      --advertise http://controller-1:7667
    ports: ["${ROOST_LISTEN_1:-127.0.0.1:7667}:7667"]
    volumes: ["controller-1:/var/lib/roost", "blobs:/blobs"]

  controller-2:
    <<: *controller
    command: >-
      serve --host 0.0.0.0 --port 7667 --nodes 0 --blobs /blobs --fsync
      --advertise http://controller-2:7667
    ports: ["${ROOST_LISTEN_2:-127.0.0.1:7668}:7667"]
    volumes: ["controller-2:/var/lib/roost", "blobs:/blobs"]

  ticket:
    <<: *roost
    entrypoint: [sh, /opt/roost/renew-ticket.sh]
    environment:
      ROOST_URL: http://controller-1:7667,http://controller-2:7667
      ROOST_TOKEN: ${ROOST_TOKEN:?set it in deploy/.env}
    volumes: ["ticket:/ticket"]
    depends_on:
      controller-1: {condition: service_healthy}
      controller-2: {condition: service_healthy}
    healthcheck:
      <<: *checked
      test: find /ticket/current -mmin -1440 | grep -q .

  # Each has a volume of its own from the image, with what joining gave and apps' environments.
  # They fetch large values from each other on the default network, so no port is published.
  node:
    <<: *roost
    entrypoint: [sh, /opt/roost/join.sh]
    volumes: ["ticket:/ticket:ro"]
    depends_on:
      ticket: {condition: service_healthy}

networks:
  store: {internal: true}

volumes:
  nats:
  postgres:
  controller-1:
  controller-2:
  blobs:
  ticket:
