# PostgreSQL, two replicas of authz, a tool server and a restricted agent. See docs/deployment.md.
# The profile `people` adds the launcher service and the console, which need your OIDC provider.
name: capgate

x-restricted: &restricted
  image: capgate:0.2.0
  pull_policy: never
  user: "10001:10001"
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  mem_limit: 512m
  pids_limit: 256

x-ready: &ready
  test:
    - CMD
    - python
    - -c
    - import os, urllib.request; urllib.request.urlopen(f"http://{os.environ['CAPGATE_METRICS']}/readyz")
  interval: 5s
  timeout: 5s
  start_period: 30s

x-replicas: &replicas
  CAPGATE_AUTHZ_1: authz-1:7443
  CAPGATE_AUTHZ_2: authz-2:7443

x-people: &people
  CAPGATE_OIDC_ISSUER: ${OIDC_ISSUER:-https://login.corp.example}
  CAPGATE_CONSOLE_URL: ${CONSOLE_URL:-https://capgate.corp.example}

x-after-authz: &after-authz
  authz-1: {condition: service_healthy}
  authz-2: {condition: service_healthy}

x-authz: &authz
  <<: *restricted
  command: [capgate, serve, authz]
  environment:
    <<: *people
    CAPGATE_STORE: postgresql://capgate@postgres/capgate
    PGPASSWORD: ${POSTGRES_PASSWORD:?Choose a password for the database, and put it in deploy/.env}
    CAPGATE_LISTEN: 0.0.0.0:7443
    CAPGATE_METRICS: 0.0.0.0:9464
  volumes:
    - ./config/authz.yaml:/var/lib/capgate/capgate.yaml:ro
    - certs-authz:/var/lib/capgate/certs:ro
  networks: [store, control, company]
  depends_on:
    certs: {condition: service_completed_successfully}
    postgres: {condition: service_healthy}
  healthcheck: *ready
  restart: unless-stopped

x-launcher: &launcher
  <<: *restricted
  environment: *replicas
  volumes:
    - launcher:/var/lib/capgate
    - ./config/launcher.yaml:/var/lib/capgate/capgate.yaml:ro
    - certs-launcher:/var/lib/capgate/certs:ro
    - session:/var/lib/capgate/session
  networks: [control]

services:
  certs:
    <<: *restricted
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [make-certs.sh, /pki, tools, authz-1, authz-2]
    environment: {SERVERS: "${SERVERS:-desk}"}
    volumes: &all-certs
      - certs-ca:/pki/ca
      - certs-authz:/pki/authz
      - certs-tools:/pki/tools
      - certs-launcher:/pki/launcher
      - certs-console:/pki/console
      - certs-admin:/pki/admin
      - certs-agent:/pki/agent
    network_mode: none

  # Each day it renews what expires within 30 days. After a failure it is restarted, and tries again an hour later.
  renew:
    <<: *restricted
    command: [sh, -c, "while sleep 1h && make-certs.sh /pki tools authz-1 authz-2; do sleep 23h; done"]
    volumes: *all-certs
    network_mode: none
    depends_on:
      certs: {condition: service_completed_successfully}
    restart: unless-stopped

  postgres:
    image: postgres:15-bookworm
    user: postgres
    read_only: true
    tmpfs: [/tmp, "/var/run/postgresql:mode=1777"]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    environment:
      POSTGRES_USER: capgate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Choose a password for the database, and put it in deploy/.env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [store]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, capgate]
      interval: 2s
      start_period: 30s
    restart: unless-stopped

  authz-1: *authz
  authz-2: *authz

  # Also the operator's shell: docker compose run --rm admin capgate approvals list
  admin:
    <<: *restricted
    command: [capgate, policy, apply, --yes]
    environment: *replicas
    volumes:
      - ./config/admin.yaml:/var/lib/capgate/capgate.yaml:ro
      - certs-admin:/var/lib/capgate/certs:ro
    networks: [control]
    depends_on: *after-authz

  tools:
    <<: *restricted
    command: [capgate, serve, tools]
    environment:
      <<: *replicas
      CAPGATE_LISTEN: 0.0.0.0:8443
      CAPGATE_TOOLS_HOST: tools
      CAPGATE_METRICS: tools-control:9464 # Not on the agents' network.
    volumes:
      - tools:/var/lib/capgate
      - ./config/tools.yaml:/var/lib/capgate/capgate.yaml:ro
      - certs-tools:/var/lib/capgate/certs:ro
    networks:
      control: {aliases: [tools-control]}
      agents: {}
    depends_on: *after-authz
    healthcheck: *ready
    stop_grace_period: 40s
    restart: unless-stopped

  launcher-service:
    <<: *restricted
    profiles: [people]
    command: [capgate, serve, launcher]
    environment:
      <<: [*replicas, *people]
      CAPGATE_LISTEN: 0.0.0.0:8080
      CAPGATE_METRICS: 0.0.0.0:9464
      CAPGATE_LAUNCHER_HOST: ${LAUNCHER_HOST:-launcher.corp.example}
      CAPGATE_HELPDESK_SECRET: ${HELPDESK_SECRET:-}
    volumes:
      - launcher:/var/lib/capgate
      - ./config/launcher-service.yaml:/var/lib/capgate/capgate.yaml:ro
      - certs-launcher:/var/lib/capgate/certs:ro
    networks: [control, company]
    ports: ["127.0.0.1:8081:8080"] # For your proxy.
    depends_on: *after-authz
    healthcheck: *ready
    restart: unless-stopped

  console:
    <<: *restricted
    profiles: [people]
    command: [capgate, serve, console]
    environment:
      <<: [*replicas, *people]
      CAPGATE_LISTEN: 0.0.0.0:8080
      CAPGATE_METRICS: 0.0.0.0:9464
      CAPGATE_CONSOLE_SECRET: ${CONSOLE_SECRET:-}
    volumes:
      - ./config/console.yaml:/var/lib/capgate/capgate.yaml:ro
      - certs-console:/var/lib/capgate/certs:ro
    networks: [control, company]
    ports: ["127.0.0.1:8082:8080"] # For your proxy.
    depends_on: *after-authz
    healthcheck: *ready
    restart: unless-stopped

  rotate:
    <<: *launcher
    command: [capgate, keys, rotate, --if-older-than, "${ROTATE_AFTER:-7d}"]
    depends_on: *after-authz

  mint:
    <<: *launcher
    profiles: [agent]
    command: [sh, -c, "capgate token mint --profile support --principal alice --ticket T-100 > session/token"]
    depends_on:
      admin: {condition: service_completed_successfully}
      rotate: {condition: service_completed_successfully}

  agent:
    <<: *restricted
    profiles: [agent]
    command: [python, agent.py]
    environment:
      TOOLS_URL: https://tools:8443/mcp
    volumes:
      - ./agent.py:/var/lib/capgate/agent.py:ro
      - certs-agent:/var/lib/capgate/certs:ro
      - session:/var/lib/capgate/session:ro
    networks: [agents]
    depends_on:
      tools: {condition: service_healthy}
      mint: {condition: service_completed_successfully}

# Only `company` has a route out, to your OIDC provider. Add `tools` to it if its upstreams need one.
networks:
  company: {}
  store: {internal: true}
  control: {internal: true}
  agents:
    internal: true
    # Or the host would still have an address on it, and its own ports would be in the agent's reach.
    driver_opts: {com.docker.network.bridge.inhibit_ipv4: "true"}

volumes:
  postgres:
  tools:
  launcher:
  session:
  certs-ca:
  certs-authz:
  certs-tools:
  certs-launcher:
  certs-console:
  certs-admin:
  certs-agent:
