# The settings of the gateway in compose.yml. It does not start until `auth` names a source of keys.
auth:
  # For example https://radar.example.org/managementportal
  managementPortalUrl:
  # Or the URLs of key sets, such as Hydra's /.well-known/jwks.json
  publicKeyUrls:

server:
  metricsAddress: 0.0.0.0:9100

kafka:
  producer:
    bootstrap.servers: kafka:9092
  serialization:
    schema.registry.url: http://schema-registry:8081

console:
  address: 0.0.0.0:8091
