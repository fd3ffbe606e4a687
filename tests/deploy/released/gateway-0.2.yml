# The settings that version 0.2 added to those of 0.1. Never update it to suit a later version.
server:
  baseUri: http://127.0.0.1:$port/kafka/
  requestTimeout: 30
  uploadTimeout: 60
  threads: 1536
  rehearsal: false

auth:
  managementPortalUrl: $issuer_url
  reportOnly: false
  rules:
    - {when: {authorities: ROLE_PARTICIPANT}, topics: ["notes", "legacy_*"]}
    - when: {client_id: fitbit}
      topics: ["note?", "orders.*"]
      quotas: {recordsPerMinute: 1000, bytesPerMinute: unlimited}
  providers:
    - issuer: https://login.example.org/realms/shop
      audience: [sluicegate]
      keysUrl: $provider_url/.well-known/jwks.json
      rules:
        - {when: {realm_access.roles: device}, topics: [notes], key: {sourceId: "device-{sub}"}}

kafka:
  producers: 1
  producer:
    bootstrap.servers: $bootstrap
    delivery.timeout.ms: 6000
    max.block.ms: 1500
    linger.ms: 5
    compression.type: gzip
    compression.gzip.level: 6
    reconnect.backoff.ms: 50
    retry.backoff.ms: 100
  serialization:
    schema.registry.url: $registry_url
    bearer.auth.credentials.source: STATIC_TOKEN
    bearer.auth.token: not-a-secret
    bearer.auth.logical.cluster: lsrc-1
    bearer.auth.identity.pool.id: pool-1

retries:
  keyFromBody: true

quotas:
  recordsPerMinute: 2000000
  bytesPerMinute: unlimited

quarantine:
  topic: held
  acceptExpiry: true

activity:
  enabled: true

console:
  address: 127.0.0.1:8091
  url: https://radar.example.org/console
  oidc:
    issuer: $provider_url
    clientId: sluicegate-console
    clientSecret: change-me
    scope: openid profile

topics:
  "legacy_*": {unknownMembers: drop}
  "orders.*": {key: string, tombstones: true}
