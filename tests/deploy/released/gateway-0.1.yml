# Every setting that the manual of version 0.1 describes. Never update it to suit a later version.
resourceConfig: org.radarbase.gateway.inject.ManagementPortalEnhancerFactory

server:
  baseUri: http://127.0.0.1:$port/radar-gateway/
  maxRequestSize: 25165824
  maxRecords: 200000
  requestTimeout: 30
  uploadTimeout: 60
  threads: 32
  corsOrigins: [https://app.example.org]
  metricsAddress: 127.0.0.1:$metrics_port
  maxRequests: 200
  isJmxEnabled: true

auth:
  managementPortalUrl: $issuer_url
  publicKeyUrls: [$issuer_url/.well-known/jwks.json]
  publicKeys:
    ecdsa: [$ecdsa_key]
    rsa: [$rsa_key]
  keyStore:
    path: $token_store
    alias: selfsigned
    password: 0123
  resourceName: res_gateway
  issuer: [ManagementPortal, https://login.example.org]
  checkSourceId: true
  authorizeListTopics: true
  leeway: 30
  allowCookie: true

kafka:
  poolSize: 20
  producers: 1
  schemaRefresh: 30
  producer:
    bootstrap.servers: $bootstrap
    acks: all
    enable.idempotence: true
    max.in.flight.requests.per.connection: 5
    partitioner: murmur2_random
    compression.type: lz4
    delivery.timeout.ms: 20000
    retries: 5
    request.timeout.ms: 10000
    max.block.ms: 6000
    linger.ms: 10
    batch.size: 1000000
    max.request.size: 1048576
    buffer.memory: 33554432
    send.buffer.bytes: 131072
    receive.buffer.bytes: 32768
    security.protocol: SASL_SSL
    sasl.mechanism: PLAIN
    sasl.jaas.config: $jaas
    ssl.truststore.type: PKCS12
    ssl.truststore.location: $truststore
    ssl.truststore.password: $store_password
    ssl.keystore.type: PKCS12
    ssl.keystore.location: $keystore
    ssl.keystore.password: $store_password
    ssl.endpoint.identification.algorithm: https
    ssl.protocol: TLSv1.3
    ssl.enabled.protocols: TLSv1.2,TLSv1.3
    metadata.max.idle.ms: 300000
    socket.connection.setup.timeout.max.ms: 30000
    metric.reporters: org.apache.kafka.common.metrics.JmxReporter
    metrics.num.samples: 2
    auto.include.jmx.reporter: true
    partitioner.adaptive.partitioning.enable: true
    partitioner.availability.timeout.ms: 0
    value.serializer: io.confluent.kafka.serializers.KafkaAvroSerializer
  admin:
    default.api.timeout.ms: 20000
    request.timeout.ms: 3000
    retries: 5
  serialization:
    schema.registry.url: [$registry_url, "https://127.0.0.1:$standby_port"]
    schema.registry.basic.auth.user.info: gateway:no
    basic.auth.user.info: gateway:no
    basic.auth.credentials.source: USER_INFO
    schema.registry.ssl.truststore.location: $authority
    value.subject.name.strategy: io.confluent.kafka.serializers.subject.TopicNameStrategy
    auto.register.schemas: false
    max.schemas.per.subject: 10000

retries:
  window: 3600
  keyFromBody: true

quarantine:
  topic: sluicegate_quarantine
