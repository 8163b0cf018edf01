# slmd's configuration. Only model.path is required. Commented values are the defaults, except
# where marked "e.g.". A relative path is relative to this file. Check your changes with
#     slmd -c /etc/slmd/slmd.yaml --check
# and apply them with `systemctl reload slmd`; its log names the keys that need a restart.

# node: gw1                   # e.g.; the default is the host name. Topics are <prefix>/<node>/...

model:
  path: /var/lib/slmd/model.gguf
  # context: auto             # tokens per request; auto: the most that fits, from 512 to 4096
  # threads: auto             # physical cores, within the affinity mask and the CPU quota
  # kv_type: f16              # or q8_0, which takes about half the memory
  # chat_format: auto         # or a format's name, to use in place of the model's own template

memory:
  # limit: auto               # peak resident set, weights included, such as 768MiB or 1.5 GB;
  #                           # auto: 85% of all RAM. A cgroup's limit replaces auto or a higher one
  # lock: false               # keep the weights from being paged out

mqtt:
  broker: tcp://127.0.0.1:1883  # mqtt://, ssl://, mqtts://, ws://, wss:// or host:port too
  # version: auto             # 5, falling back to 3.1.1
  # prefix: slm
  # client_id: slmd-gw1       # e.g.; the default is slmd-<node>
  # keepalive: 30s
  # session_expiry: 24h       # the broker keeps messages for so long while slmd is away
  # max_reconnect_delay: 5s
  # retain: true              # false: no will and nothing retained, for brokers that refuse them
  # max_packet_size: 128KiB   # e.g.; the broker's limit, where it cannot announce one
  # pool: line3               # e.g.; also serve <prefix>/line3/..., together with other daemons
  # username: gw1             # e.g.
  # password_file: password   # e.g.; a LoadCredential= of the unit, else a file beside this one
  # tls: {ca_file: ca.pem, cert_file: gw1.pem, key_file: gw1.key} # e.g.; with ssl:// or wss://
  # response_prefixes: ["scada/{client}/replies/"]              # e.g.; allowed Response Topics

generation:                   # defaults for any field of a request
  # system: You assist the operators of a bottling line.        # e.g.
  # max_tokens: 256
  # temperature: 0.6          # e.g.; 0 is greedy. The default is what the model file recommends
  # seed: 42                  # -1 is random
  # think: false
  # speculate: true           # draft from the text so far; changes the speed, never the answer

queue:
  # parallel: 4               # requests decoded together, as far as the KV pool has room
  # max_waiting: 64           # clients' requests; any more are told `busy`
  # max_request_size: 256KiB
  # timeout: 10min            # from arrival to the end of the answer
  # retry_window: 60s         # a repeated id and payload gets the stored answer for so long

state:                        # the tasks' backlog and history
  # directory: /data/slmd     # e.g.; the service's is /var/lib/slmd-state; none for a read-only box
  # max_size: 64MiB

search:                       # for tasks with documents; see docs/manuals.md
  # encoder: /var/lib/slmd/minilm-q4_k_m.gguf           # e.g.
  # reranker: /var/lib/slmd/minilm-reranker-q4_k_m.gguf # e.g.

telemetry:
  # interval: 10s
  # textfile: /run/slmd/slmd.prom   # e.g.; for Prometheus, through node_exporter

# tasks:                      # e.g.; see docs/tasks.md and conf/examples/
#   triage:
#     subscribe: plant/+/alarm
#     publish: plant/{1}/triage
#     prompt: "Classify this alarm: {payload}"
#     schema: {type: object, properties: {severity: {enum: [low, high]}}, required: [severity]}
