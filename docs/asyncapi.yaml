asyncapi: 3.0.0
info:
  title: slmd
  version: "1"
  description: |
    A language model that answers over MQTT 5 or 3.1.1. protocol.md has the rules for the queue, retries and delivery.
    Later versions may add keys to any message, so a client ignores those that it does not know.
defaultContentType: application/json

servers:
  broker:
    host: 127.0.0.1:1883
    protocol: mqtt
    description: The default of `mqtt.broker`. TLS and WebSockets work too.

channels:
  request:
    address: "{prefix}/{node}/request/{client}"
    parameters: &to_client
      prefix: {$ref: "#/components/parameters/prefix"}
      node: {$ref: "#/components/parameters/nodeOrPool"}
      client: {$ref: "#/components/parameters/client"}
    messages: &requests
      request: {$ref: "#/components/messages/request"}
      question: {$ref: "#/components/messages/question"}
  defaultRequest:
    address: "{prefix}/{node}/request"
    description: A request of the client `default`.
    parameters:
      prefix: {$ref: "#/components/parameters/prefix"}
      node: {$ref: "#/components/parameters/nodeOrPool"}
    messages: *requests
  cancel:
    address: "{prefix}/{node}/cancel/{client}"
    parameters: *to_client
    messages:
      cancel: {$ref: "#/components/messages/cancel"}
      cancelText: {$ref: "#/components/messages/cancelText"}
  stream:
    address: "{prefix}/{node}/response/{client}/{id}/stream"
    parameters: &to_request
      prefix: {$ref: "#/components/parameters/prefix"}
      node: {$ref: "#/components/parameters/nodeOrPool"}
      client: {$ref: "#/components/parameters/client"}
      id: {description: The request's id.}
    messages:
      token: {$ref: "#/components/messages/token"}
  final:
    address: "{prefix}/{node}/response/{client}/{id}"
    parameters: *to_request
    messages:
      done: {$ref: "#/components/messages/done"}
      error: {$ref: "#/components/messages/error"}
  responseTopic:
    address: null
    description: |
      The Response Topic of an MQTT 5 request, in place of `final` and, if the request says `"stream": true`, of `stream`.
      It must lie under the requester's own `{prefix}/{node}/response/{client}/` or one of `mqtt.response_prefixes`.
    messages:
      token: {$ref: "#/components/messages/token"}
      done: {$ref: "#/components/messages/done"}
      error: {$ref: "#/components/messages/error"}
  status:
    address: "{prefix}/{node}/status"
    parameters: &to_node
      prefix: {$ref: "#/components/parameters/prefix"}
      node: {description: "The daemon's `node`, by default its host name."}
    messages:
      status: {$ref: "#/components/messages/status"}
  info:
    address: "{prefix}/{node}/info"
    parameters: *to_node
    messages:
      info: {$ref: "#/components/messages/info"}
  telemetry:
    address: "{prefix}/{node}/telemetry"
    parameters: *to_node
    messages:
      telemetry: {$ref: "#/components/messages/telemetry"}
  taskInput:
    address: null
    description: The topics that a task's `subscribe` matches. Empty messages are skipped, and retained ones unless it has `retained`.
    messages:
      data: {$ref: "#/components/messages/data"}
  taskOutput:
    address: null
    description: |
      A task's `publish`, `review` and `errors` topics. `review` gets doubtful results, always as a `done`. With an `output` other
      than `reply` and no `errors`, errors go to `final`, with the task's name as the client. With `retain`, results are retained,
      and an empty message clears one.
    messages:
      done: {$ref: "#/components/messages/done"}
      error: {$ref: "#/components/messages/error"}
      bareJson: {$ref: "#/components/messages/bareJson"}
      bareText: {$ref: "#/components/messages/bareText"}

# As the daemon sees them.
operations:
  answer:
    action: receive
    channel: {$ref: "#/channels/request"}
    reply: &reply
      channel: {$ref: "#/channels/final"}
    bindings: &reliable
      mqtt: {qos: 1}
  answerDefaultClient:
    action: receive
    channel: {$ref: "#/channels/defaultRequest"}
    reply: *reply
    bindings: *reliable
  cancel:
    action: receive
    summary: It has no reply of its own; the request ends with the error `cancelled`.
    channel: {$ref: "#/channels/cancel"}
    bindings: *reliable
  stream:
    action: send
    channel: {$ref: "#/channels/stream"}
    bindings: &lossy
      mqtt: {qos: 0}
  finish:
    action: send
    summary: One final for each request, which QoS 1 may repeat.
    channel: {$ref: "#/channels/final"}
    bindings: *reliable
  replyToResponseTopic:
    action: send
    summary: Tokens at QoS 0 and the final at QoS 1.
    channel: {$ref: "#/channels/responseTopic"}
  reportStatus:
    action: send
    summary: At every connection and change. It is also the will.
    channel: {$ref: "#/channels/status"}
    bindings: &retained
      mqtt: {qos: 1, retain: true}
  reportInfo:
    action: send
    summary: At every connection and change.
    channel: {$ref: "#/channels/info"}
    bindings: *retained
  reportTelemetry:
    action: send
    summary: Every `telemetry.interval` while the node is up. Under 3.1.1, the longest so far goes at QoS 1.
    channel: {$ref: "#/channels/telemetry"}
    bindings: *lossy
  runTask:
    action: receive
    channel: {$ref: "#/channels/taskInput"}
    bindings: *reliable
  publishResult:
    action: send
    channel: {$ref: "#/channels/taskOutput"}
    bindings: *reliable

components:
  parameters:
    prefix: {description: "`mqtt.prefix`, of one or more levels.", default: slm}
    nodeOrPool: {description: A daemon's `node` or its `mqtt.pool`. Replies come under the name that was asked.}
    client: {description: "One level of the requester's choice, of at most 128 bytes."}

  messages:
    request:
      summary: A payload whose first non-blank character is `{`.
      payload: {$ref: "#/components/schemas/request"}
      bindings: &asks
        mqtt:
          correlationData: {type: string, format: binary, description: Echoed on every reply.}
          responseTopic: {type: string, description: See the channel `responseTopic`.}
      examples:
        - payload: {id: 42, prompt: Name a bearing fault., max_tokens: 32}
    question:
      summary: Any other payload is the prompt itself. A BOM and NUL padding are ignored.
      contentType: text/plain
      payload: {$ref: "#/components/schemas/plainText"}
      bindings: *asks
    cancel:
      payload:
        type: object
        required: [id]
        properties:
          id: {$ref: "#/components/schemas/givenId"}
    cancelText:
      summary: The id as plain text.
      contentType: text/plain
      payload: {$ref: "#/components/schemas/plainText"}
    token:
      payload: {$ref: "#/components/schemas/token"}
      bindings: &echoes
        mqtt:
          correlationData: {type: string, format: binary, description: The request's.}
    done:
      payload: {$ref: "#/components/schemas/done"}
      bindings: *echoes
    error:
      payload: {$ref: "#/components/schemas/error"}
      bindings: *echoes
    status:
      payload: {$ref: "#/components/schemas/status"}
    info:
      payload: {$ref: "#/components/schemas/info"}
    telemetry:
      payload: {$ref: "#/components/schemas/telemetry"}
    data:
      summary: Text or JSON for the task's prompt, never a request object.
      contentType: text/plain
      payload: {type: string}
    bareJson:
      summary: With `output` set to `json`, the answer under the task's schema, or the list of its tool calls. Or a filled `output` mapping.
      payload: {}
    bareText:
      summary: With `output` set to `text`, the answer alone.
      contentType: text/plain
      payload: {type: string}

  schemas:
    plainText: {type: string, pattern: '^\s*[^{\s]'}
    givenId: {type: [string, integer], maxLength: 128, pattern: '^[^/+#]+$', description: Usable as one topic level.}
    stopText: {type: string, minLength: 1, maxLength: 256}

    request:
      type: object
      description: |
        It has `prompt` or `messages`, or neither if its task's prompt needs no payload. `null` means absent. An unknown
        field is ignored and named in the final's `warnings`. The configuration may change the defaults.
      not: {required: [prompt, messages], properties: {prompt: {type: string}, messages: {type: array}}, additionalProperties: true}
      properties:
        id:
          description: Made up if absent. The same client, id and payload again is a retry.
          anyOf: [{$ref: "#/components/schemas/givenId"}, {type: "null"}]
        prompt: {type: [string, "null"], minLength: 1}
        messages: {type: [array, "null"], minItems: 1, description: A last one of the assistant's is continued., items: {$ref: "#/components/schemas/chatMessage"}}
        system: {type: [string, "null"], description: Replaces the configured system prompt.}
        raw: {type: [boolean, "null"], default: false, description: Complete `prompt` with no chat format.}
        max_tokens: {type: [integer, "null"], minimum: 1, maximum: 2147483647, default: 256}
        max_completion_tokens: {type: [integer, "null"], minimum: 1, maximum: 2147483647, description: Replaces `max_tokens`.}
        model: {description: "Ignored, like OpenAI's `user`, `metadata`, `store` and `stream_options`."}
        stop:
          anyOf:
            - {$ref: "#/components/schemas/stopText"}
            - {type: [array, "null"], maxItems: 16, items: {$ref: "#/components/schemas/stopText"}}
        temperature: {type: [number, "null"], minimum: 0, maximum: 10, default: 0.6, description: "0 is greedy, and the default in a task and under `schema` or `tools`."}
        top_k: {type: [integer, "null"], minimum: 0, maximum: 2147483647}
        top_p: {type: [number, "null"], minimum: 0, maximum: 1}
        min_p: {type: [number, "null"], minimum: 0, maximum: 1}
        repeat_penalty: {type: [number, "null"], minimum: 0.1, maximum: 10}
        presence_penalty: {type: [number, "null"], minimum: -2, maximum: 2, default: 0}
        frequency_penalty: {type: [number, "null"], minimum: -2, maximum: 2, default: 0}
        seed: {type: [integer, "null"], default: 42, description: "Of 64 bits, signed or not. -1 is random."}
        stream: {type: [boolean, "null"], default: true}
        think: {type: [boolean, "null"], default: false}
        speculate: {type: [boolean, "null"], default: true}
        timeout_ms: {type: [integer, "null"], minimum: 1, description: "From arrival. The earliest of this, Message Expiry and `queue.timeout` holds."}
        priority: {type: [integer, "null"], minimum: 0, maximum: 9, default: 0, description: Higher first.}
        task: {type: [string, "null"], minLength: 1, description: A configured task whose settings become the defaults.}
        document: {type: [string, "null"], minLength: 1, description: The only manual of the task's index to search.}
        schema: {type: [object, boolean, "null"], description: A JSON Schema that the answer must satisfy; see schemas.md.}
        response_format:
          type: [object, "null"]
          description: OpenAI's form of `schema`.
          required: [type]
          properties:
            type: {enum: [text, json_object, json_schema]}
            schema: {type: object, description: With `json_object`.}
            json_schema: {type: object, required: [schema]}
        tools: {type: [array, "null"], items: {$ref: "#/components/schemas/tool"}}
        tool_choice:
          anyOf:
            - {enum: [auto, none, required, any, null]}
            - {$ref: "#/components/schemas/tool"}
            - type: object
              description: OpenAI's subset of `tools`, or Anthropic's form.
              required: [type]
              properties:
                type: {enum: [allowed_tools, auto, none, any, tool]}
                allowed_tools: {type: object, required: [mode, tools]}
                mode: {enum: [auto, required]}
                tools: {type: array, items: {$ref: "#/components/schemas/tool"}}
                name: {type: string}
                disable_parallel_tool_use: {type: boolean}
        parallel_tool_calls: {type: [boolean, "null"], default: true, description: "If false, the answer ends with its first call."}
    chatMessage:
      type: object
      required: [role]
      properties:
        role: {enum: [system, developer, user, assistant, tool]}
        content:
          type: [string, array, "null"]
          description: It may be absent only beside `tool_calls`.
          items:
            type: object
            required: [text]
            properties: {type: {const: text}, text: {type: string}}
        tool_calls:
          type: [array, "null"]
          description: In OpenAI's form, or as a `done` gave them.
          items: {type: object}
        tool_call_id: {type: [string, "null"]}
    tool:
      anyOf:
        - type: object
          required: [function]
          properties:
            type: {const: function}
            function: {$ref: "#/components/schemas/function"}
        - {$ref: "#/components/schemas/function"}
    function:
      type: object
      required: [name]
      properties:
        type: {enum: [function, custom]}
        name: {type: string}
        description: {type: [string, "null"]}
        parameters: {type: [object, "null"], description: A JSON Schema of the arguments.}
        input_schema: {type: [object, "null"], description: Anthropic's name for `parameters`.}
        inputSchema: {type: [object, "null"], description: MCP's name for `parameters`.}
        strict: {description: Ignored.}

    token:
      type: object
      required: [type, id, seq]
      oneOf: [{required: [text]}, {required: [thinking]}]
      properties:
        type: {const: token}
        id: &text {type: string}
        node: {type: string, description: Only in a pool.}
        seq: {type: integer, minimum: 0, description: Counts from 0; a gap is a lost message.}
        text: {type: string, description: "Joined, these are the final's `text`."}
        thinking: *text
    done:
      type: object
      required: [type, id, node, model, text, finish_reason, seed, usage, timing, memory, timestamp_ms]
      properties:
        type: {const: done}
        id: *text
        node: *text
        model: *text
        text: *text
        finish_reason: {enum: [stop, length, tool_calls]}
        seed: {type: integer, description: As a signed integer of 64 bits.}
        usage:
          type: object
          required: [prompt_tokens, cached_tokens, completion_tokens, drafted_tokens, accepted_tokens]
          properties: {prompt_tokens: &count {type: integer, minimum: 0}, cached_tokens: *count, completion_tokens: *count, drafted_tokens: *count, accepted_tokens: *count}
        timing:
          type: object
          description: Times run from the request's arrival.
          required: [queue_ms, ttft_ms, total_ms, prefill_tok_s, decode_tok_s]
          properties:
            queue_ms: &figure {type: number, minimum: 0}
            ttft_ms: *figure
            total_ms: *figure
            prefill_tok_s: *figure
            decode_tok_s: *figure
        memory:
          type: object
          required: [rss_bytes, peak_rss_bytes, limit_bytes]
          properties: {rss_bytes: *count, peak_rss_bytes: *count, limit_bytes: *count}
        thinking: *text
        warnings: &texts {type: array, items: *text}
        replayed: {const: true, description: The stored answer to a retry.}
        json: {description: The parsed answer under a schema.}
        confidence:
          type: object
          description: The probability of each choice that the model made, by its JSON Pointer.
          additionalProperties: {type: number, minimum: 0, maximum: 1}
        certainty: {type: number, minimum: 0, maximum: 1, description: "Under a schema or tools, the chance that the whole answer is right."}
        doubtful: {type: boolean, description: "For a task with min_certainty or documents: a person should see the answer first."}
        tool_calls:
          type: array
          minItems: 1
          items:
            type: object
            required: [id, name, arguments]
            properties: {id: *text, name: *text, arguments: {type: object}}
        sources:
          type: array
          minItems: 1
          items:
            type: object
            required: [document, text, score]
            properties:
              document: *text
              page: {type: integer, minimum: 1}
              section: *text
              text: *text
              score: {type: number, description: Higher is better.}
        task: *text
        revision: &revision {type: string, description: "Of a task: it changes with the task's settings, the model and the adapter."}
        timestamp_ms: &made {type: integer, description: "When the final was made, as Unix time."}
        input: {$ref: "#/components/schemas/input"}
    error:
      type: object
      required: [type, id, node, error, timestamp_ms]
      properties:
        type: {const: error}
        id: *text
        node: *text
        error:
          type: object
          required: [code, message, retryable]
          properties:
            code:
              enum: [bad_request, too_large, context_overflow, unknown_task, forbidden_topic, no_sources, out_of_range,
                     incomplete, busy, expired, cancelled, shutting_down, internal]
            message: *text
            retryable: {type: boolean}
        text: {type: string, description: What was generated before the error.}
        thinking: *text
        warnings: *texts
        task: *text
        revision: *revision
        timestamp_ms: *made
        input: {$ref: "#/components/schemas/input"}
    input:
      type: object
      description: "The message that a subscribed task answers. With `each`, `payload` has only the values that the task uses beside `item`."
      required: [topic, payload]
      properties: {topic: *text, payload: *text, item: *text, truncated: {const: true}}

    status:
      type: object
      required: [status, node, boot_id, trouble, up, in_trouble]
      properties:
        status: {enum: [loading, up, down]}
        node: *text
        boot_id: &boot_id {type: string, description: New at every start.}
        reason: {type: string, description: "`stopped`, the failure that ended the daemon, or `connection lost`, which is the will."}
        trouble: {type: string, description: "What an operator should look at; empty if all is well, or if it is down."}
        up: {enum: [0, 1], description: Whether `status` is `up`.}
        in_trouble: {enum: [0, 1], description: Whether `trouble` has a text.}
        clock_ms: {type: integer, description: "When it was written, counted from the machine's boot; absent if it is down."}
    info:
      type: object
      required: [version, node, boot_id, model, cpu, threads, context, kv_pool_tokens, memory, limits, telemetry_interval_ms,
                 tasks, pool, reloads]
      properties:
        version: *text
        node: *text
        boot_id: *boot_id
        model:
          type: object
          required: [name, family, quantization, bytes, chat_format, can_think]
          properties:
            name: *text
            family: *text
            quantization: *text
            bytes: *count
            sha256: {type: string, pattern: "^[0-9a-f]{64}$", description: Of the file; absent until it is computed.}
            chat_format: {type: [string, "null"]}
            can_think: {type: boolean}
        cpu: {type: string, description: The kernel level in use.}
        threads: *count
        context: {type: integer, description: Tokens for one request.}
        kv_pool_tokens: {type: integer, description: Tokens for all.}
        memory:
          type: object
          description: The memory plan, item by item; see configuration.md.
          required: [total_bytes, limit_bytes]
          properties: {total_bytes: *count, limit_bytes: *count}
          patternProperties: {_bytes$: *count}
        limits:
          type: object
          required: [parallel, max_waiting, max_request_bytes, max_answer_bytes, timeout_ms, retry_window_ms]
          properties:
            parallel: *count
            max_waiting: *count
            max_request_bytes: *count
            max_answer_bytes: *count
            timeout_ms: *count
            retry_window_ms: *count
        telemetry_interval_ms: *count
        tasks: *texts
        pool: {type: [string, "null"]}
        reloads: {type: integer, minimum: 0, description: The reloads that were applied.}
        reload_error: {type: string, description: Only while the last reload has failed.}
    telemetry:
      type: object
      description: A `_total` counts from the start. The four speeds are over the last 100 answers, and absent before the first.
      required: [node, boot_id, model, timestamp_ms, uptime_s, ready_ms, rss_bytes, peak_rss_bytes, limit_bytes, kv_used_bytes,
                 outbox_bytes, major_faults, cpu_seconds_total, queue_depth, active_requests, requests_total, replayed_total,
                 reconnects_total, dropped_total, errors_total, errors_bad_request_total, errors_too_large_total,
                 errors_context_overflow_total, errors_unknown_task_total, errors_forbidden_topic_total,
                 errors_no_sources_total, errors_out_of_range_total, errors_incomplete_total,
                 errors_busy_total, errors_expired_total, errors_cancelled_total,
                 errors_shutting_down_total, errors_internal_total, prompt_tokens_total, cached_tokens_total,
                 completion_tokens_total, drafted_tokens_total, accepted_tokens_total, step_seconds_total,
                 sample_seconds_total, publish_seconds_total, draft_wasted_seconds_total]
      patternProperties:
        "^task_.+_(received|filtered|done|doubtful|failed|lost)_total$": *count
      properties:
        node: *text
        boot_id: *boot_id
        model: *text
        timestamp_ms: {type: integer, description: Unix time.}
        uptime_s: *figure
        ready_ms: {type: number, description: The cold start.}
        rss_bytes: *count
        peak_rss_bytes: *count
        limit_bytes: *count
        kv_used_bytes: {type: integer, minimum: 0, description: The part of the KV cache that running requests hold.}
        outbox_bytes: {type: integer, minimum: 0, description: Replies that the broker does not have yet.}
        major_faults: {type: integer, minimum: 0, description: "If it grows while serving, weights are being read from disk again."}
        cpu_seconds_total: *figure
        temperature_c: {type: number, description: Where the board reports one.}
        queue_depth: *count
        active_requests: *count
        requests_total: *count
        replayed_total: *count
        reconnects_total: *count
        backlog: *count
        lost_total: *count
        dropped_total: {type: integer, minimum: 0, description: Replies that found no room or that the broker refused.}
        errors_total: *count
        errors_bad_request_total: *count
        errors_too_large_total: *count
        errors_context_overflow_total: *count
        errors_unknown_task_total: *count
        errors_forbidden_topic_total: *count
        errors_no_sources_total: *count
        errors_out_of_range_total: *count
        errors_incomplete_total: *count
        errors_busy_total: *count
        errors_expired_total: *count
        errors_cancelled_total: *count
        errors_shutting_down_total: *count
        errors_internal_total: *count
        prompt_tokens_total: *count
        cached_tokens_total: *count
        completion_tokens_total: *count
        drafted_tokens_total: *count
        accepted_tokens_total: *count
        ttft_p50_ms: *figure
        ttft_p95_ms: *figure
        prefill_tok_s: *figure
        decode_tok_s: *figure
        step_seconds_total: {type: number, minimum: 0, description: Wall time in the engine.}
        sample_seconds_total: {type: number, minimum: 0, description: The part of that spent on choosing tokens.}
        publish_seconds_total: {type: number, minimum: 0, description: CPU time spent on writing and sending replies.}
        draft_wasted_seconds_total: {type: number, minimum: 0, description: Time lost to wrong guesses of `speculate`.}
