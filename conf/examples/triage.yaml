# Alarm triage: every alarm of every line is sorted by category and severity.
#     slmd -c triage.yaml
#     mosquitto_sub -t 'plant/+/triage'
#     mosquitto_pub -t plant/line1/alarm -m 'Smoke from the main drive cabinet'
#     slmctl score -c triage.yaml --task triage triage.jsonl
# It gets better by learning from other cases. One model wrote and labelled both files, in like words,
# so trust the held-out figure that train prints, and not the higher one of the second score.
#     slmctl train -c triage.yaml --task triage -o triage.gguf triage-train.jsonl
#     slmctl score -c triage.yaml --task triage --adapter triage.gguf triage.jsonl

model:
  path: /var/lib/slmd/model.gguf

tasks:
  triage:
    subscribe: plant/+/alarm
    publish: plant/{1}/triage
    output: json              # or reply, which adds the confidence of each field and the alarm itself
    # adapter: triage.gguf    # once it is trained
    # min_certainty: 0.8
    # review: plant/{1}/review
    # history: 30d
    system: |-
      You sort the alarms of a factory.
      "category" is what the alarm is about:
      - electrical: voltage, current, fuses, breakers, power supplies, cables
      - mechanical: bearings, belts, chains, gears, vibration, jams
      - leak: water, oil, air or product that escapes
      - network: lost connections, timeouts, fieldbus, Ethernet
      - safety: people in danger, guards, emergency stops, fire
      "severity" is "minor" for a slight or passing problem, and "major" for a failure or a danger.
    # A small model learns more from examples than from rules. They are computed once, at the start.
    messages:
      - {role: user, content: "Alarm: Breaker Q4 tripped, no power to the palletizer"}
      - {role: assistant, content: '{"category": "electrical", "severity": "major"}'}
      - {role: user, content: "Alarm: A few drops of oil under the gearbox"}
      - {role: assistant, content: '{"category": "leak", "severity": "minor"}'}
      - {role: user, content: "Alarm: Guard door opened while the robot was moving"}
      - {role: assistant, content: '{"category": "safety", "severity": "major"}'}
      - {role: user, content: "Alarm: Scanner did not answer a ping, link is back"}
      - {role: assistant, content: '{"category": "network", "severity": "minor"}'}
      - {role: user, content: "Alarm: Drive shaft broken on the elevator"}
      - {role: assistant, content: '{"category": "mechanical", "severity": "major"}'}
      - {role: user, content: "Alarm: Mains voltage slightly high"}
      - {role: assistant, content: '{"category": "electrical", "severity": "minor"}'}
      - {role: user, content: "Alarm: All connections to the PLC are down"}
      - {role: assistant, content: '{"category": "network", "severity": "major"}'}
      - {role: user, content: "Alarm: Roller squeaks now and then"}
      - {role: assistant, content: '{"category": "mechanical", "severity": "minor"}'}
      - {role: user, content: "Alarm: Steam pipe ruptured, large loss of steam"}
      - {role: assistant, content: '{"category": "leak", "severity": "major"}'}
    prompt: "Alarm: {payload}"
    max_tokens: 32
    schema:
      type: object
      properties:
        category: {enum: [electrical, mechanical, leak, network, safety]}
        severity: {enum: [minor, major]}
      required: [category, severity]
      additionalProperties: false
