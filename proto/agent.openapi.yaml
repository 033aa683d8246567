openapi: 3.1.0
info:
  title: shardmap agent
  version: "1"
  description: >-
    The paths are what an agent serves on --listen. The webhooks are what it calls under --hooks.
    A later release may add fields to any object.
  license: {name: Apache-2.0, identifier: Apache-2.0}
servers:
  - url: http://127.0.0.1:7090

paths:
  /v1/owners:
    get:
      operationId: owners
      summary: Who owns a key or a position
      description: Give one of the two. The answer comes from memory, so it may lag behind the map.
      parameters:
        - {name: key, in: query, schema: {type: string}, description: "A key, in UTF-8."}
        - {name: position, in: query, schema: {$ref: "#/components/schemas/Position"}}
        - $ref: "#/components/parameters/version"
        - $ref: "#/components/parameters/wait"
      responses:
        "200":
          description: The owners, in order of preference. An Exclusive map has one.
          content:
            application/json:
              schema:
                type: object
                required: [version, sequence, position, shards, owners]
                properties:
                  version: {type: string}
                  sequence: {type: integer, description: The map's status.sequence.}
                  position: {$ref: "#/components/schemas/Position"}
                  shards: {$ref: "#/components/schemas/Shards"}
                  owners: {type: array, items: {$ref: "#/components/schemas/Node"}}
        "400": {$ref: "#/components/responses/Error", description: A parameter is wrong.}
        "404": {$ref: "#/components/responses/Error", description: No shard covers the position.}
        "429": {$ref: "#/components/responses/Error", description: 512 long polls are open.}
        "503": {$ref: "#/components/responses/Error", description: "There is no layout yet, or the position is lost."}

  /v1/assignment:
    get:
      operationId: assignment
      summary: What this agent's service is to serve
      description: A service reads this as it starts, before it takes any request or any hook.
      parameters:
        - $ref: "#/components/parameters/version"
        - $ref: "#/components/parameters/wait"
      responses:
        "200":
          description: The ranges to serve, and no others.
          content:
            application/json:
              schema:
                type: object
                required: [version, node, sequence, ranges, shards]
                properties:
                  version: {type: string}
                  node: {type: string, description: The agent's --name.}
                  sequence: {type: integer, description: A call with a lower sequence is late.}
                  ranges: {$ref: "#/components/schemas/Ranges"}
                  shards: {$ref: "#/components/schemas/Shards"}
        "400": {$ref: "#/components/responses/Error", description: A parameter is wrong.}
        "404": {$ref: "#/components/responses/Error", description: The agent has no --name.}
        "429": {$ref: "#/components/responses/Error", description: 512 long polls are open.}
        "503": {$ref: "#/components/responses/Error", description: The agent has yet to read the map.}

webhooks:
  copy:
    post:
      summary: Drop what you have of the ranges, and copy them from the peer, which still serves
      requestBody: {$ref: "#/components/requestBodies/Call"}
      responses: &answers
        "200":
          description: Done, and durable. A copy may give its last Progress.
        "202":
          description: Under way. The same call comes again. The body may be empty.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Progress"}
        "409":
          description: The call is late, and has changed nothing.
          content:
            application/json:
              schema:
                type: object
                required: [sequence]
                properties:
                  sequence: {type: integer, description: The highest that the service has seen.}
        default:
          description: Failed. The call is retried, and the start of the body shows in the map's status.
  freeze:
    post:
      summary: Stop serving the ranges, and finish the requests in flight
      requestBody: {$ref: "#/components/requestBodies/Call"}
      responses: *answers
  activate:
    post:
      summary: Fetch from the peer what has changed since the copy, unless you already have, and serve
      requestBody: {$ref: "#/components/requestBodies/Call"}
      responses: *answers
  release:
    post:
      summary: Delete the ranges
      requestBody: {$ref: "#/components/requestBodies/Call"}
      responses: *answers

components:
  parameters:
    version:
      name: version
      in: query
      description: The version of an earlier answer. The request then waits for another.
      schema: {type: string}
    wait:
      name: wait
      in: query
      description: How many seconds it waits before it gives the same answer.
      schema: {type: integer, minimum: 0, maximum: 300, default: 30}

  requestBodies:
    Call:
      required: true
      content:
        application/json:
          schema:
            type: object
            required: [node, sequence, ranges, shards, peer]
            properties:
              node: {type: string, description: "The agent's --name. Refuse another node's call."}
              sequence: {type: integer, description: Refuse the call if you have seen a higher one.}
              ranges: {$ref: "#/components/schemas/Ranges", minItems: 1, maxItems: 1000}
              shards: {$ref: "#/components/schemas/Shards"}
              peer:
                description: The node on the other side. With none, there is nothing to fetch.
                oneOf: [{$ref: "#/components/schemas/Node"}, {type: "null"}]
              maxBytesPerSecond: {type: integer, description: "For a copy, the map's limit if it has one."}

  responses:
    Error:
      description: Why there is no answer.
      content:
        application/json:
          schema:
            type: object
            required: [error]
            properties:
              error: {type: string}

  schemas:
    Position:
      type: string
      pattern: ^-?[0-9]{1,19}$
      description: A signed 64-bit integer.
    Ranges:
      type: array
      description: In order, and with both bounds included.
      items:
        type: object
        required: [start, end]
        properties:
          start: {$ref: "#/components/schemas/Position"}
          end: {$ref: "#/components/schemas/Position"}
    Shards:
      type: array
      description: The ids of the shards concerned, of which a range may be only a part. A Ring map has none.
      items: {type: string}
    Node:
      type: object
      required: [name, address]
      properties:
        name: {type: string}
        address:
          type: [string, "null"]
          description: >-
            Its --advertise. Null in an Immediate map, or until the node has reported with the right
            store. The peer of a copy or an activate always has one.
    Progress:
      type: object
      required: [bytesDone]
      properties:
        bytesDone: {type: integer, minimum: 0}
        bytesTotal: {type: integer, minimum: 0}
