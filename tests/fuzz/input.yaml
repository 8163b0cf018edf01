# The tasks that fuzz_input.c sends each of its inputs to.
node: gw1
queue: {max_request_size: 1KiB}
tasks:
  items:
    subscribe: in/+
    each: payload.M|payload.*.M.*
    when: {item.on: true, payload.n|item.n: {minimum: 5}}
    dedupe: 1h
    prompt: "{payload.site|1} {key|'-'} {item.text|item}"
    publish: out/{item.id|'none'}
    retain: true
    output: {a: "{item}", b: ["<{item}>", "{payload.site}"]}
  whole:
    subscribe: in/+
    publish: out/{payload.M.x.id|payload}
    output: {a: "{payload}", b: "<{payload}>"}
  wide:
    subscribe: in/+
    encoding: UTF-16LE
  sparkplug:
    subscribe: spBv1.0/#
    input: sparkplug
    rebirth: true
    each: payload.metrics
    publish: out/{item.name}
    output: {a: "{item}"}
