openapi: 3.1.0
info:
  title: Sluicegate
  version: 0.3.0
  description: |
    Takes Avro records over HTTP and answers 200 once Kafka has them.

    A trailing slash is optional, and every GET also answers HEAD. Every reply has an
    `X-Request-Id`, which is also in the log. After a 4xx nothing was written. After a 5xx some
    records may be stored, so a retry may repeat them.
  license: {name: Apache-2.0, identifier: Apache-2.0}
servers:
  - url: /kafka
    description: The path of server.baseUri
security:
  - bearer: []

paths:
  /:
    get:
      operationId: root
      summary: The apps' heartbeat
      security: []
      responses:
        "200":
          description: An empty object.
          content: {application/*: {schema: {type: object, maxProperties: 0}}}
        "406": {$ref: "#/components/responses/NotAcceptable"}

  /health:
    get:
      operationId: health
      summary: Whether Kafka answers. The status is 200 even if it does not
      security: []
      responses:
        "200": {$ref: "#/components/responses/Health"}

  /health/ready:
    get:
      operationId: ready
      summary: Whether Kafka answers, as the status
      security: []
      responses:
        "200": {$ref: "#/components/responses/Health"}
        "503": {$ref: "#/components/responses/Health"}

  /health/live:
    get:
      operationId: live
      summary: Whether a web worker answers and the producer pool runs
      security: []
      responses:
        "200": {$ref: "#/components/responses/Health"}
        "503": {$ref: "#/components/responses/Health"}

  /brokers:
    get:
      operationId: listBrokers
      summary: The ids of Kafka's brokers
      responses:
        "200":
          description: The ids.
          content:
            application/*:
              schema:
                type: object
                required: [brokers]
                additionalProperties: false
                properties:
                  brokers: {type: array, items: {type: integer}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "406": {$ref: "#/components/responses/NotAcceptable"}
        5XX: {$ref: "#/components/responses/Outage"}

  /v3/clusters:
    get:
      operationId: listClusters
      summary: Kafka's cluster id, for the path of a v3 stream
      responses:
        "200":
          description: A list of one cluster.
          content:
            application/json:
              schema:
                type: object
                required: [kind, metadata, data]
                properties:
                  kind: {type: string, enum: [KafkaClusterList]}
                  metadata: {type: object}
                  data:
                    type: array
                    items: {$ref: "#/components/schemas/Cluster"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "406": {$ref: "#/components/responses/NotAcceptable"}
        5XX: {$ref: "#/components/responses/Outage"}

  /topics:
    get:
      operationId: listTopics
      summary: The topics that take posts
      description: Needs no token if auth.authorizeListTopics is false.
      responses:
        "200":
          description: Their names, less the quarantine topic and those that start with `_`.
          content: {application/*: {schema: {type: array, items: {type: string}}}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "406": {$ref: "#/components/responses/NotAcceptable"}
        5XX: {$ref: "#/components/responses/Outage"}

  /topics/{topic}:
    parameters:
      - $ref: "#/components/parameters/Topic"
    get:
      operationId: getTopic
      summary: One topic
      responses:
        "200":
          description: The topic. Its `configs` are always empty.
          content:
            application/*:
              schema:
                type: object
                required: [name, configs, partitions]
                additionalProperties: false
                properties:
                  name: {type: string}
                  configs: {type: object}
                  partitions: {type: array, items: {$ref: "#/components/schemas/Partition"}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "406": {$ref: "#/components/responses/NotAcceptable"}
        5XX: {$ref: "#/components/responses/Outage"}
    options:
      operationId: describeUploads
      summary: The media types and codings that a post may use
      security: []
      responses:
        "204":
          description: The topic is not looked up.
          headers:
            Allow: {required: true, schema: {type: string}}
            Accept: {required: true, schema: {type: string}}
            Accept-Encoding: {required: true, schema: {type: string}}
        "404": {$ref: "#/components/responses/NotFound"}
    post:
      operationId: publish
      summary: Check a batch, and store all of it or none
      parameters:
        - $ref: "#/components/parameters/ContentEncoding"
        - $ref: "#/components/parameters/IdempotencyKey"
      requestBody: {$ref: "#/components/requestBodies/Batch"}
      responses:
        "200": {$ref: "#/components/responses/Stored"}
        "400": {$ref: "#/components/responses/Malformed"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "406": {$ref: "#/components/responses/NotAcceptable"}
        "408": {$ref: "#/components/responses/UploadTimeout"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "415": {$ref: "#/components/responses/Unsupported"}
        "422": {$ref: "#/components/responses/Invalid"}
        "429": {$ref: "#/components/responses/QuotaExceeded"}
        5XX: {$ref: "#/components/responses/Outage"}

  /topics/{topic}/validate:
    parameters:
      - $ref: "#/components/parameters/Topic"
    post:
      operationId: validate
      summary: Every check of a post, with nothing written or quarantined
      description: |
        The status is that of a real post with quarantine off. A refusal that comes after the token
        and the topic have passed also has the members of `Findings`.
      parameters:
        - $ref: "#/components/parameters/ContentEncoding"
      requestBody: {$ref: "#/components/requestBodies/Batch"}
      responses:
        "200":
          description: A real post would be accepted.
          content:
            application/*:
              schema:
                allOf:
                  - $ref: "#/components/schemas/SchemaIds"
                  - $ref: "#/components/schemas/Findings"
        "400": {$ref: "#/components/responses/Malformed"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "406": {$ref: "#/components/responses/NotAcceptable"}
        "408": {$ref: "#/components/responses/UploadTimeout"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "415": {$ref: "#/components/responses/Unsupported"}
        "422":
          description: The envelope, a schema or some records are invalid.
          content:
            application/json:
              schema:
                allOf:
                  - $ref: "#/components/schemas/Error"
                  - $ref: "#/components/schemas/Findings"
        5XX: {$ref: "#/components/responses/Outage"}

  /topics/{topic}/partitions:
    parameters:
      - $ref: "#/components/parameters/Topic"
    get:
      operationId: listPartitions
      summary: A topic's partitions
      responses:
        "200":
          description: The partitions.
          content:
            application/*:
              schema: {type: array, items: {$ref: "#/components/schemas/Partition"}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "406": {$ref: "#/components/responses/NotAcceptable"}
        5XX: {$ref: "#/components/responses/Outage"}

  /topics/{topic}/partitions/{partition}:
    parameters:
      - $ref: "#/components/parameters/Topic"
      - {name: partition, in: path, required: true, schema: {type: integer, minimum: 0}, example: 0}
    get:
      operationId: getPartition
      summary: One partition
      responses:
        "200":
          description: The partition.
          content: {application/*: {schema: {$ref: "#/components/schemas/Partition"}}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "406": {$ref: "#/components/responses/NotAcceptable"}
        5XX: {$ref: "#/components/responses/Outage"}
    post:
      operationId: publishToPartition
      summary: A post whose records go to this partition, unless they name their own
      parameters:
        - $ref: "#/components/parameters/ContentEncoding"
        - $ref: "#/components/parameters/IdempotencyKey"
      requestBody: {$ref: "#/components/requestBodies/Batch"}
      responses:
        "200": {$ref: "#/components/responses/Stored"}
        "400": {$ref: "#/components/responses/Malformed"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "406": {$ref: "#/components/responses/NotAcceptable"}
        "408": {$ref: "#/components/responses/UploadTimeout"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "415": {$ref: "#/components/responses/Unsupported"}
        "422": {$ref: "#/components/responses/Invalid"}
        "429": {$ref: "#/components/responses/QuotaExceeded"}
        5XX: {$ref: "#/components/responses/Outage"}

  /v3/clusters/{cluster}:
    parameters:
      - &cluster
        name: cluster
        in: path
        required: true
        description: Kafka's cluster id.
        schema: {type: string, pattern: "^[A-Za-z0-9_-]+$"}
    get:
      operationId: getCluster
      summary: The cluster with this id
      responses:
        "200":
          description: The cluster.
          content: {application/json: {schema: {$ref: "#/components/schemas/Cluster"}}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "406": {$ref: "#/components/responses/NotAcceptable"}
        5XX: {$ref: "#/components/responses/Outage"}

  /v3/clusters/{cluster}/topics/{topic}:
    parameters:
      - *cluster
      - $ref: "#/components/parameters/Topic"
    get:
      operationId: getClusterTopic
      summary: A topic, as Confluent's v3 describes it
      responses:
        "200":
          description: The topic.
          content:
            application/json:
              schema:
                type: object
                required: [kind, metadata, cluster_id, topic_name, partitions_count]
                properties:
                  kind: {type: string, enum: [KafkaTopic]}
                  metadata: {type: object}
                  cluster_id: {type: string}
                  topic_name: {type: string}
                  is_internal: {type: boolean}
                  partitions_count: {type: integer}
                  replication_factor: {type: integer}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "406": {$ref: "#/components/responses/NotAcceptable"}
        5XX: {$ref: "#/components/responses/Outage"}

  /v3/clusters/{cluster}/topics/{topic}/records:
    parameters:
      - name: cluster
        in: path
        required: true
        description: Only echoed.
        schema: {type: string, pattern: "^[A-Za-z0-9_-]+$"}
        example: main
      - $ref: "#/components/parameters/Topic"
    post:
      operationId: produceStream
      summary: A stream of records, each of which stands alone
      description: |
        The body is one or more objects in a row, not an array. The reply has one object for each,
        in order, followed by CRLF. **Its status is 200 even if records fail**: only an entry whose
        `error_code` is 200 is stored.
      parameters:
        - $ref: "#/components/parameters/ContentEncoding"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/StreamRecord"}
            example:
              key: {data: {projectId: {string: radar}, userId: u-1, sourceId: s-1}}
              value: {data: {time: 1700000000.0, beatsPerMinute: 61.0, confidence: null}}
      responses:
        "200":
          description: The entries.
          content: {application/json: {schema: {$ref: "#/components/schemas/StreamEntry"}}}
        "400": {$ref: "#/components/responses/Malformed"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "406": {$ref: "#/components/responses/NotAcceptable"}
        "408": {$ref: "#/components/responses/UploadTimeout"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "415": {$ref: "#/components/responses/Unsupported"}
        "422": {$ref: "#/components/responses/Invalid"}
        5XX: {$ref: "#/components/responses/Outage"}

components:
  securitySchemes:
    bearer:
      type: http
      scheme: bearer
      bearerFormat: JWT
      description: An access token. A post needs the scope MEASUREMENT.CREATE.

  parameters:
    Topic:
      name: topic
      in: path
      required: true
      schema: {type: string, pattern: "^[A-Za-z0-9._-]{1,249}$"}
      example: heart_rate
    ContentEncoding:
      name: Content-Encoding
      in: header
      schema: {enum: [identity, gzip, x-gzip, deflate, lzfse, x-lzfse]}
    IdempotencyKey:
      name: Idempotency-Key
      in: header
      description: A repeat of a stored batch with the same key gets the first reply, and writes nothing.
      schema: {type: string, minLength: 1, maxLength: 255}

  requestBodies:
    Batch:
      required: true
      description: |
        JSON may also be typed `application/vnd.kafka.avro+json`, or with `v1` or `v3`. A binary body
        is one Avro datum of `schemas/record_set.avsc`; its type may lack the `.v1`.
      content:
        application/vnd.kafka.avro.v2+json: &json-batch
          schema: {$ref: "#/components/schemas/Batch"}
          example:
            key_schema_id: 1
            value_schema_id: 2
            records:
              - key: {projectId: {string: radar}, userId: u-1, sourceId: s-1}
                value: {time: 1700000000.0, beatsPerMinute: 61.0, confidence: {float: 0.9}}
        application/json: *json-batch
        application/vnd.radarbase.avro.v1+binary:
          schema: {type: string, format: binary}

  responses:
    Stored:
      description: Kafka has acknowledged every record, in its topic or in quarantine.
      content: {application/*: {schema: {$ref: "#/components/schemas/Receipt"}}}
    Health:
      description: The state.
      content:
        application/json:
          schema:
            type: object
            required: [status]
            properties:
              status: {enum: [UP, DOWN]}
              kafka: {type: object, required: [status], properties: {status: {enum: [UP, DOWN]}}}
    Malformed:
      description: The body is cut short, or is not what its headers say.
      content: &error {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    Unauthorized:
      description: The token is missing or is not accepted.
      headers: &challenge
        WWW-Authenticate: {required: true, schema: {type: string}}
      content: *error
    Forbidden:
      description: The token may not write, or not under one of the keys, or either is blocked.
      headers: *challenge
      content: *error
    NotFound:
      description: There is no such topic or partition.
      content: *error
    NotAcceptable:
      description: |
        `Accept` allows none of `application/json`, `application/vnd.kafka+json`, and the latter with
        `.v1`, `.v2` (the default) or `.v3`. The body is the same for all. A stream has only the first.
      content: *error
    UploadTimeout:
      description: The body did not arrive in time.
      content: *error
    TooLarge:
      description: The body, the batch or one record is past its limit.
      content: *error
    Unsupported:
      description: The Content-Type or Content-Encoding is not supported.
      content: *error
    Invalid:
      description: The envelope, a schema or a record is invalid, or an Idempotency-Key is reused.
      content: *error
    QuotaExceeded:
      description: The sender has spent its quota. Nothing was written.
      headers:
        Retry-After: {description: Seconds until this batch fits., schema: {type: integer}}
      content: *error
    Outage:
      description: Kafka, the registry or a key source has failed, or the gateway is full. Try again.
      headers:
        Retry-After: {description: With a 503., schema: {type: integer}}
      content: *error

  schemas:
    Int32:
      oneOf:
        - {type: integer, minimum: -2147483648, maximum: 2147483647}
        - {type: string, pattern: "^[+-]?[0-9]{1,10}$"}
    Cluster:
      type: object
      required: [kind, metadata, cluster_id]
      properties:
        kind: {type: string, enum: [KafkaCluster]}
        metadata: {type: object}
        cluster_id: {type: string}
    Datum:
      description: A key or value in Avro's JSON form.
    Batch:
      type: object
      description: Each side needs a schema, by id or as text. An id wins.
      required: [records]
      properties:
        key_schema_id: {$ref: "#/components/schemas/Int32"}
        value_schema_id: {$ref: "#/components/schemas/Int32"}
        key_schema: {type: string}
        value_schema: {type: string}
        records:
          type: array
          items:
            type: object
            properties:
              key: {$ref: "#/components/schemas/Datum"}
              value: {$ref: "#/components/schemas/Datum"}
              partition: {$ref: "#/components/schemas/Int32"}
              timestamp:
                type: [integer, string]
                description: Milliseconds since 1970, or an ISO 8601 time with its zone.
              headers: {$ref: "#/components/schemas/Headers"}
    SchemaIds:
      type: object
      description: The ids under which the records are stored. An unused one is null.
      required: [key_schema_id, value_schema_id]
      properties:
        key_schema_id: {type: [integer, "null"]}
        value_schema_id: {type: [integer, "null"]}
    Receipt:
      allOf:
        - $ref: "#/components/schemas/SchemaIds"
      unevaluatedProperties: false
      properties:
        offsets: {$ref: "#/components/schemas/Offsets"}
        quarantined:
          type: array
          description: Present if any record went to quarantine.
          items:
            type: object
            required: [index, path, reason]
            additionalProperties: false
            properties:
              index: {type: integer}
              path: {type: string}
              reason: {type: string}
    Offsets:
      type: array
      description: One entry for each record of a JSON body, in order.
      items:
        type: object
        required: [partition, offset, error_code, error]
        additionalProperties: false
        properties:
          partition: {type: [integer, "null"]}
          offset: {type: [integer, "null"]}
          error_code: {type: [integer, "null"]}
          error: {type: [string, "null"]}
    Findings:
      type: object
      required: [records, faults, ignored, ignored_count, defaulted_count, replaced_count, truncated]
      properties:
        records: {type: integer}
        faults:
          type: array
          maxItems: 100
          items:
            type: object
            required: [path, expected]
            additionalProperties: false
            properties:
              path: {type: string}
              expected: {type: string}
        ignored:
          type: array
          description: The paths of members that would not be stored.
          maxItems: 100
          items: {type: string}
        ignored_count: {type: integer}
        replaced_count: {type: integer}
        defaulted_count: {type: integer}
        truncated: {type: boolean, description: Whether a list reached its cap.}
    Error:
      type: object
      description: RADAR-Gateway's two members and Confluent's two. The texts are equal.
      required: [error, error_description, error_code, message]
      properties:
        error: {type: string}
        error_description: {type: string}
        error_code: {type: integer}
        message: {type: string}
        offsets: {$ref: "#/components/schemas/Offsets"}
    Partition:
      type: object
      required: [partition, leader, replicas]
      additionalProperties: false
      properties:
        partition: {type: integer}
        leader: {type: integer, description: A broker's id; -1 if there is no leader.}
        replicas:
          type: array
          items:
            type: object
            required: [broker, leader, in_sync]
            additionalProperties: false
            properties:
              broker: {type: integer}
              leader: {type: boolean}
              in_sync: {type: boolean}
    StreamSide:
      type: object
      description: At most one of schema_id, schema_version and schema. With none, the latest.
      additionalProperties: false
      properties:
        data: {$ref: "#/components/schemas/Datum"}
        type: {enum: [AVRO, STRING]}
        schema_id: {$ref: "#/components/schemas/Int32"}
        schema_version: {$ref: "#/components/schemas/Int32", description: -1 is the latest.}
        schema: {type: string}
        subject: {type: string, description: Only the topic's own.}
        subject_name_strategy: {const: TOPIC_NAME}
    StreamRecord:
      type: object
      additionalProperties: false
      properties:
        key: {$ref: "#/components/schemas/StreamSide"}
        value: {$ref: "#/components/schemas/StreamSide"}
        partition_id: {$ref: "#/components/schemas/Int32"}
        timestamp:
          type: [string, number]
          description: An ISO 8601 time with its zone, or seconds since 1970.
        headers: {$ref: "#/components/schemas/Headers"}
    Headers:
      type: array
      maxItems: 1000
      items:
        type: object
        required: [name]
        properties:
          name: {type: string}
          value: {type: [string, "null"], contentEncoding: base64}
    StoredSide:
      type: object
      description: The size includes five bytes of framing. A string key has only its type and size.
      required: [type, size]
      additionalProperties: false
      properties:
        type: {enum: [AVRO, STRING]}
        subject: {type: string}
        schema_id: {type: integer}
        schema_version: {type: [integer, "null"]}
        size: {type: integer}
    StreamEntry:
      oneOf:
        - type: object
          required: [error_code, cluster_id, topic_name, partition_id, offset, timestamp]
          additionalProperties: false
          properties:
            error_code: {const: 200}
            cluster_id: {type: string}
            topic_name: {type: string}
            partition_id: {type: integer}
            offset: {type: integer}
            timestamp: {type: string, format: date-time}
            key: {$ref: "#/components/schemas/StoredSide"}
            value: {$ref: "#/components/schemas/StoredSide"}
        - type: object
          required: [error_code, message]
          additionalProperties: false
          properties:
            error_code: {type: integer, minimum: 400}
            message: {type: string}
