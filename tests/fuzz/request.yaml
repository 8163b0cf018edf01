# The daemon that fuzz_request.c sends its inputs to. An input's first byte counts on the order of the tasks.
node: gw1
model: {threads: 1}
memory: {limit: 1GiB}
queue: {parallel: 1, max_request_size: 4KiB}
tasks:
  plain:
    subscribe: plant/+/note
    clients: [me]
    prompt: "From {1}: {payload}"
    messages: [{role: user, content: a}, {role: assistant, content: b}]
    stop: ["\n"]
  fields:
    subscribe: plant/#
    clients: [me]
    prompt: "{topic} {payload.text} {payload.tags.0} {payload.source.name}"
    schema: {enum: [low, high]}
  fixed:
    prompt: Report.
    clients: [me]
    tools: [{name: stop, parameters: {type: object}}]
