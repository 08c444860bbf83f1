# A standby for each of the four services:
#
#   docker compose -f compose.yaml -f deploy/compose/standbys.yaml --profile simulated up --wait
#
# A standby listens ten ports above its first. Either of the two may lead, so both are checked for liveness.

x-addresses: &addresses
  RACKWISE_SERVER: scheduler:7400,scheduler-2:7410
  RACKWISE_INVENTORY: inventory:7401,inventory-2:7411
  RACKWISE_FACILITY: facility:7402,facility-2:7412
  RACKWISE_ATTESTATION: attestation:7403,attestation-2:7413

services:
  invite-services:
    command: [first-start, services, /run/join, --each, "2"]
    environment: *addresses
  invite-simulated: {environment: *addresses}
  invite-gpu: {environment: *addresses}
  console: {environment: *addresses}
  simulated: {environment: *addresses}
  gpu: {environment: *addresses}

  attestation:
    environment: *addresses
  # It shares the first one's volume, since it needs the same keys.
  attestation-2:
    extends: {file: compose.yaml, service: attestation}
    command: [serve, attestation, --listen, "0.0.0.0:7413"]
    environment:
      <<: *addresses
      RACKWISE_TLS_NAMES: '["attestation-2", "${PUBLIC_NAME:-localhost}"]'
    ports: !override ["${PUBLISH_ON:-127.0.0.1}:7413:7413", "${PUBLISH_ON:-127.0.0.1}:7513:7513"]
    healthcheck:
      test: [CMD, rackwise, health, --live, --server, "127.0.0.1:7413"]

  inventory:
    environment: *addresses
    healthcheck:
      test: [CMD, rackwise, health, --live, --server, "127.0.0.1:7401"]
  inventory-2:
    extends: {file: compose.yaml, service: inventory}
    command: [serve, inventory, --listen, "0.0.0.0:7411"]
    environment:
      <<: *addresses
      RACKWISE_TLS_NAMES: '["inventory-2", "${PUBLIC_NAME:-localhost}"]'
      RACKWISE_JOIN_TOKEN_FILE: /run/join/inventory/2.token
    volumes: ["inventory-2:/var/lib/rackwise"]
    ports: !override ["${PUBLISH_ON:-127.0.0.1}:7411:7411", "${PUBLISH_ON:-127.0.0.1}:7511:7511"]
    healthcheck:
      test: [CMD, rackwise, health, --live, --server, "127.0.0.1:7411"]

  facility:
    environment: *addresses
    healthcheck:
      test: [CMD, rackwise, health, --live, --server, "127.0.0.1:7402"]
  facility-2:
    extends: {file: compose.yaml, service: facility}
    command: [serve, facility, --listen, "0.0.0.0:7412"]
    environment:
      <<: *addresses
      RACKWISE_TLS_NAMES: '["facility-2", "${PUBLIC_NAME:-localhost}"]'
      RACKWISE_JOIN_TOKEN_FILE: /run/join/facility/2.token
    volumes: ["facility-2:/var/lib/rackwise"]
    ports: !override ["${PUBLISH_ON:-127.0.0.1}:7412:7412", "${PUBLISH_ON:-127.0.0.1}:7512:7512"]
    healthcheck:
      test: [CMD, rackwise, health, --live, --server, "127.0.0.1:7412"]

  scheduler:
    environment: *addresses
    healthcheck:
      test: [CMD, rackwise, health, --live, --server, "127.0.0.1:7400"]
  scheduler-2:
    extends: {file: compose.yaml, service: scheduler}
    command: [serve, scheduler, --listen, "0.0.0.0:7410"]
    environment:
      <<: *addresses
      RACKWISE_TLS_NAMES: '["scheduler-2", "${PUBLIC_NAME:-localhost}"]'
      RACKWISE_JOIN_TOKEN_FILE: /run/join/scheduler/2.token
    volumes: ["scheduler-2:/var/lib/rackwise"]
    ports: !override ["${PUBLISH_ON:-127.0.0.1}:7410:7410", "${PUBLISH_ON:-127.0.0.1}:7510:7510"]
    healthcheck:
      test: [CMD, rackwise, health, --live, --server, "127.0.0.1:7410"]

volumes:
  inventory-2:
  facility-2:
  scheduler-2:
