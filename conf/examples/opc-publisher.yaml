# Azure's OPC Publisher, started with --id=opc --mm=PubSub --me=Json: each OPC UA event of severity 500 or more
# is sorted by the trade that should see to it. Keep-alives, metadata and value changes are passed over.
#     slmd -c opc-publisher.yaml
#     mosquitto_sub -t 'plant/+/triage' -t plant/errors
#     slmctl score -c opc-publisher.yaml --task triage opc-publisher.jsonl

model:
  path: /var/lib/slmd/model.gguf

tasks:
  triage:
    subscribe: opc/messages/+
    each: payload.Messages|payload.*.Messages   # a network message, or a batch of them
    when:
      item.Payload.Severity: {minimum: 500}
    dedupe: 10min                               # a pending condition is sent again and again
    system: You sort the alarms of a factory by the trade that must repair the fault.
    messages:
      - {role: user, content: "Alarm: Breaker Q4 tripped"}
      - {role: assistant, content: '{"trade": "electrical"}'}
      - {role: user, content: "Alarm: Drive shaft broken"}
      - {role: assistant, content: '{"trade": "mechanical"}'}
      - {role: user, content: "Alarm: Connection to the PLC is down"}
      - {role: assistant, content: '{"trade": "network"}'}
    prompt: "Alarm: {item.Payload.Message.Text|item.Payload.Message}"
    schema: {type: object, properties: {trade: {enum: [electrical, mechanical, network]}}, required: [trade]}
    publish: plant/{item.Payload.SourceName}/triage
    errors: plant/errors
    output: {event: "{item.Payload.EventId}", severity: "{item.Payload.Severity}", trade: "{json.trade}"}
