# thin-edge.io: each alarm gets a triage in its device's twin, which goes when the alarm is cleared.
#     slmd -c thin-edge.yaml
#     tedge mqtt sub 'te/+/+/+/+/twin/+'
#     tedge mqtt pub -r -q 1 te/device/main///a/conveyor '{"text": "Conveyor chain snapped", "severity": "major"}'
#     slmctl score -c thin-edge.yaml --task triage thin-edge.jsonl

model:
  path: /var/lib/slmd/model.gguf

tasks:
  triage:
    subscribe: te/+/+/+/+/a/+
    retained: true            # an active alarm is a retained message
    dedupe: 24h               # which the broker sends again at each reconnect
    system: You sort the alarms of a factory by the trade that must repair the fault.
    messages:
      - {role: user, content: "Alarm: Breaker Q4 tripped"}
      - {role: assistant, content: '{"trade": "electrical"}'}
      - {role: user, content: "Alarm: Drive shaft broken"}
      - {role: assistant, content: '{"trade": "mechanical"}'}
      - {role: user, content: "Alarm: Connection to the PLC is down"}
      - {role: assistant, content: '{"trade": "network"}'}
    prompt: "Alarm: {payload.text|5}"           # the text is optional, and the alarm's type stands in
    schema: {type: object, properties: {trade: {enum: [electrical, mechanical, network]}}, required: [trade]}
    publish: te/{1}/{2}/{3}/{4}/twin/{5}_triage
    output: {trade: "{json.trade}", certainty: "{certainty}", time: "{payload.time|time}"}
    retain: true
