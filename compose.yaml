# Rackwise on one host: the four services, the console, PostgreSQL and a trace viewer. See docs/operations.md.
#
#   docker compose --profile simulated up --wait     with a simulated fleet
#   docker compose --profile gpu up --wait           with this host's NVIDIA GPUs
name: rackwise

x-image: &image
  image: rackwise
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-running: &running
  restart: unless-stopped
  stop_grace_period: 30s
  logging: {driver: json-file, options: {max-size: 100m}} # Podman has no `local` driver.

x-addresses: &addresses
  RACKWISE_SERVER: scheduler:7400
  RACKWISE_INVENTORY: inventory:7401
  RACKWISE_FACILITY: facility:7402
  RACKWISE_ATTESTATION: attestation:7403

x-tracing: &tracing
  OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4317
  OTEL_METRICS_EXPORTER: none # Jaeger takes only traces.

x-settings: &settings
  <<: [*addresses, *tracing]
  RACKWISE_DATABASE: postgresql://rackwise@postgres:5432/rackwise
  RACKWISE_DATABASE_PASSWORD_FILE: /run/database/password
  RACKWISE_METRICS_LISTEN: 0.0.0.0:9464 # It has no login, so it is not published.

x-checking: &checking
  interval: 10s
  timeout: 8s
  retries: 3
  start_period: 2m

x-service: &service
  <<: [*image, *running]
  networks: [default, database]
  depends_on:
    postgres: {condition: service_healthy}
    invite-services: {condition: service_completed_successfully}

# It reads the admin's token from attestation's folder, leaves join tokens in the others' volumes, and ends.
x-invitation: &invitation
  <<: *image
  environment: *addresses
  depends_on:
    attestation: {condition: service_healthy}

services:
  password:
    <<: *image
    build: .
    command: [first-start, password, /run/database/password]
    network_mode: none
    volumes: ["password:/run/database"]

  postgres:
    <<: *running
    image: postgres:17
    environment:
      POSTGRES_USER: rackwise
      POSTGRES_DB: rackwise
      POSTGRES_PASSWORD_FILE: /run/database/password
    networks: [database]
    volumes: ["postgres:/var/lib/postgresql/data", "password:/run/database:ro"]
    depends_on:
      password: {condition: service_completed_successfully}
    healthcheck:
      <<: *checking
      # Over TCP, since the server that the image runs while it makes the database listens only on a socket.
      test: [CMD, pg_isready, --dbname, "postgresql://rackwise@127.0.0.1:5432/rackwise"]

  jaeger:
    <<: *running
    image: cr.jaegertracing.io/jaegertracing/jaeger:2.15.0
    # It has no login, and traces name every tenant's jobs, so PUBLISH_ON does not move it.
    ports: ["127.0.0.1:16686:16686"]
    healthcheck:
      <<: *checking
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:13133/status"]

  prometheus:
    <<: *running
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/rackwise/prometheus.yaml, --storage.tsdb.path=/prometheus]
    ports: ["127.0.0.1:9090:9090"] # Like Jaeger, it has no login.
    volumes: ["./deploy/monitoring:/etc/rackwise:ro", "prometheus:/prometheus"]

  attestation:
    <<: *service
    command: [serve, attestation, --listen, "0.0.0.0:7403"]
    environment:
      <<: *settings
      RACKWISE_TLS_NAMES: '["attestation", "${PUBLIC_NAME:-localhost}"]'
    ports: ["${PUBLISH_ON:-127.0.0.1}:7403:7403", "${PUBLISH_ON:-127.0.0.1}:7503:7503"]
    volumes:
      - attestation:/var/lib/rackwise
      - password:/run/database:ro
      - ${FLEET_FILE:-./deploy/compose/fleet.yaml}:/etc/rackwise/fleet.yaml:ro
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *checking
      # Not its readiness: inventory cannot join until this check has passed.
      test: [CMD, rackwise, health, --live, --server, "127.0.0.1:7403"]

  invite-services:
    <<: *invitation
    command: [first-start, services, /run/join]
    volumes:
      - attestation:/var/lib/rackwise:ro
      - join-inventory:/run/join/inventory
      - join-facility:/run/join/facility
      - join-scheduler:/run/join/scheduler
      - join-console:/run/join/console

  inventory:
    <<: *service
    command: [serve, inventory, --listen, "0.0.0.0:7401"]
    environment:
      <<: *settings
      RACKWISE_TLS_NAMES: '["inventory", "${PUBLIC_NAME:-localhost}"]'
      RACKWISE_JOIN_TOKEN_FILE: /run/join/inventory/1.token
      RACKWISE_CA_FILE: /run/join/inventory/ca.pem
    ports: ["${PUBLISH_ON:-127.0.0.1}:7401:7401", "${PUBLISH_ON:-127.0.0.1}:7501:7501"]
    volumes: ["inventory:/var/lib/rackwise", "password:/run/database:ro", "join-inventory:/run/join/inventory:ro"]
    healthcheck:
      <<: *checking
      test: [CMD, rackwise, health, --server, "127.0.0.1:7401"]

  facility:
    <<: *service
    command: [serve, facility, --listen, "0.0.0.0:7402"]
    environment:
      <<: *settings
      RACKWISE_TLS_NAMES: '["facility", "${PUBLIC_NAME:-localhost}"]'
      RACKWISE_JOIN_TOKEN_FILE: /run/join/facility/1.token
      RACKWISE_CA_FILE: /run/join/facility/ca.pem
    ports: ["${PUBLISH_ON:-127.0.0.1}:7402:7402", "${PUBLISH_ON:-127.0.0.1}:7502:7502"]
    volumes: ["facility:/var/lib/rackwise", "password:/run/database:ro", "join-facility:/run/join/facility:ro"]
    healthcheck:
      <<: *checking
      test: [CMD, rackwise, health, --server, "127.0.0.1:7402"]

  scheduler:
    <<: *service
    command: [serve, scheduler, --listen, "0.0.0.0:7400"]
    environment:
      <<: *settings
      RACKWISE_TLS_NAMES: '["scheduler", "${PUBLIC_NAME:-localhost}"]'
      RACKWISE_JOIN_TOKEN_FILE: /run/join/scheduler/1.token
      RACKWISE_CA_FILE: /run/join/scheduler/ca.pem
    ports: ["${PUBLISH_ON:-127.0.0.1}:7400:7400", "${PUBLISH_ON:-127.0.0.1}:7500:7500"]
    volumes: ["scheduler:/var/lib/rackwise", "password:/run/database:ro", "join-scheduler:/run/join/scheduler:ro"]
    healthcheck:
      <<: *checking
      test: [CMD, rackwise, health, --server, "127.0.0.1:7400"]

  # It has no credential of its own, and gets only the authority's certificate from its invitation.
  console:
    <<: [*image, *running]
    command: [console, --tls-name, "${PUBLIC_NAME:-localhost}", --listen, "0.0.0.0:7480"]
    environment:
      <<: *addresses
      RACKWISE_CA_FILE: /run/join/console/ca.pem
    ports: ["${PUBLISH_ON:-127.0.0.1}:7480:7480"]
    volumes: ["console:/var/lib/rackwise", "join-console:/run/join/console:ro"]
    depends_on:
      invite-services: {condition: service_completed_successfully}
    healthcheck:
      <<: *checking
      test: [CMD, rackwise, console, --probe, --listen, "127.0.0.1:7480"]

  invite-simulated:
    <<: *invitation
    profiles: [simulated]
    command: [first-start, node, /run/join/node, --simulate, /etc/rackwise/fleet.yaml]
    volumes:
      - attestation:/var/lib/rackwise:ro
      - join-simulated:/run/join/node
      - ${FLEET_FILE:-./deploy/compose/fleet.yaml}:/etc/rackwise/fleet.yaml:ro

  simulated:
    <<: [*image, *running]
    profiles: [simulated]
    command: [serve, node, --simulate, /etc/rackwise/fleet.yaml]
    environment: &node-settings
      <<: [*addresses, *tracing]
      RACKWISE_JOIN_TOKEN_FILE: /run/join/node/1.token
      RACKWISE_CA_FILE: /run/join/node/ca.pem
      RACKWISE_SHARED_KEY_FILE: /run/join/node/shared.key
    volumes:
      - simulated:/var/lib/rackwise
      - join-simulated:/run/join/node:ro
      - ${FLEET_FILE:-./deploy/compose/fleet.yaml}:/etc/rackwise/fleet.yaml:ro
    depends_on:
      invite-simulated: {condition: service_completed_successfully}
    healthcheck:
      <<: *checking
      test: [CMD, rackwise, accel, ls] # Any call on its socket will do.

  invite-gpu:
    <<: *invitation
    profiles: [gpu]
    command: [first-start, node, /run/join/node, --node-name, "${NODE_NAME:-gpu-host}"]
    volumes: ["attestation:/var/lib/rackwise:ro", "join-gpu:/run/join/node"]

  gpu:
    <<: [*image, *running]
    profiles: [gpu]
    command: [serve, node, --node-name, "${NODE_NAME:-gpu-host}"]
    environment:
      <<: *node-settings
      RACKWISE_SOCKET: /run/rackwise/node.sock
      RACKWISE_MPS_FOLDER: /run/rackwise/mps
      RACKWISE_CONTAIN_JOBS: "false" # A job's control group would be this container's, and end with it.
      NVIDIA_MIG_CONFIG_DEVICES: all
      NVIDIA_MIG_MONITOR_DEVICES: all
    # It reads the marks of the host's processes, stops those of a released job, and sets limits on the cards.
    # deploy/rackwise-node.service says what each capability is for. DAC_OVERRIDE opens the image's user's volumes.
    user: "0:0"
    read_only: false
    pid: host
    ipc: host # MPS clients share memory with their daemon.
    cap_add: [SYS_PTRACE, DAC_READ_SEARCH, DAC_OVERRIDE, KILL, SYS_ADMIN, MKNOD, SETUID, SETGID]
    security_opt: ["no-new-privileges:true", "apparmor:unconfined"]
    # `systemctl daemon-reload` takes away the devices that NVIDIA's hook gave, unless the engine has a rule for them.
    # The kernel picks the majors of nvidia-uvm and of MIG's nodes at each boot, so the rule cannot name them.
    device_cgroup_rules: ["c *:* rwm"]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu, utility, compute]}]
    volumes:
      - gpu:/var/lib/rackwise
      - join-gpu:/run/join/node:ro
      - /run/rackwise:/run/rackwise
      - /etc/machine-id:/etc/machine-id:ro
    depends_on:
      invite-gpu: {condition: service_completed_successfully}
    healthcheck:
      <<: *checking
      test: [CMD, rackwise, accel, ls] # Any call on its socket will do.

networks:
  database: {internal: true}

volumes:
  password:
  postgres:
  prometheus:
  attestation:
  inventory:
  facility:
  scheduler:
  console:
  simulated:
  gpu:
  join-inventory:
  join-facility:
  join-scheduler:
  join-console:
  join-simulated:
  join-gpu:
