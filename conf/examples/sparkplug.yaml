# Sparkplug B, from devices that report the metrics Alarm/Active and Alarm/Text together. The result stays on the
# broker until the alarm ends. Births carry the current values, so an alarm that is already active is sorted too.
#     slmd -c sparkplug.yaml
#     mosquitto_sub -v -t 'plant/+/+/+/triage' -t plant/errors
#     slmctl score -c sparkplug.yaml --task triage sparkplug.jsonl

model:
  path: /var/lib/slmd/model.gguf

tasks:
  triage:
    subscribe: [spBv1.0/+/DBIRTH/+/+, spBv1.0/+/DDATA/+/+]
    input: sparkplug
    rebirth: true             # ask an edge node for its aliases, if it was born before slmd started
    when:
      payload.metrics.Alarm/Active.value: true
    dedupe: 1h
    system: You sort the alarms of a factory by the trade that must repair the fault.
    messages:
      - {role: user, content: "Alarm: Breaker Q4 tripped"}
      - {role: assistant, content: '{"trade": "electrical"}'}
      - {role: user, content: "Alarm: Drive shaft broken"}
      - {role: assistant, content: '{"trade": "mechanical"}'}
      - {role: user, content: "Alarm: Connection to the PLC is down"}
      - {role: assistant, content: '{"trade": "network"}'}
    prompt: "Alarm: {payload.metrics.Alarm/Text.value}"
    schema: {type: object, properties: {trade: {enum: [electrical, mechanical, network]}}, required: [trade]}
    publish: plant/{1}/{2}/{3}/triage
    errors: plant/errors
    output: {trade: "{json.trade}", timestamp: "{payload.timestamp}"}
    retain: true
