# Alarm triage: every alarm of every line is sorted by trade and by urgency.
#     slmd -c triage.yaml
#     mosquitto_sub -t 'plant/+/triage'
#     mosquitto_pub -t plant/line1/alarm -m 'Smoke from the main drive cabinet'
#     slmctl score -c triage.yaml --task triage triage.jsonl

model:
  path: /var/lib/slmd/model.gguf

tasks:
  triage:
    subscribe: plant/+/alarm
    publish: plant/{1}/triage
    output: json              # or reply, which adds the confidence of each field and the alarm itself
    system: |-
      You sort the alarms of a factory.
      "category" is what the alarm is about:
      - electrical: voltage, current, fuses, breakers, power supplies, cables
      - mechanical: bearings, belts, chains, gears, vibration, jams
      - leak: water, oil, air or product that escapes
      - network: lost connections, timeouts, fieldbus, Ethernet
      - safety: people in danger, guards, emergency stops, fire
      "action" is "stop" if the machine has failed or is dangerous, and "inspect" for a slight or passing problem.
    # A small model learns more from examples than from rules. They are computed once, at the start.
    messages:
      - {role: user, content: "Alarm: Breaker Q4 tripped, no power to the palletizer"}
      - {role: assistant, content: '{"category": "electrical", "action": "stop"}'}
      - {role: user, content: "Alarm: A few drops of oil under the gearbox"}
      - {role: assistant, content: '{"category": "leak", "action": "inspect"}'}
      - {role: user, content: "Alarm: Guard door opened while the robot was moving"}
      - {role: assistant, content: '{"category": "safety", "action": "stop"}'}
      - {role: user, content: "Alarm: Scanner did not answer a ping, link is back"}
      - {role: assistant, content: '{"category": "network", "action": "inspect"}'}
      - {role: user, content: "Alarm: Drive shaft broken on the elevator"}
      - {role: assistant, content: '{"category": "mechanical", "action": "stop"}'}
      - {role: user, content: "Alarm: Mains voltage slightly high"}
      - {role: assistant, content: '{"category": "electrical", "action": "inspect"}'}
      - {role: user, content: "Alarm: All connections to the PLC are down"}
      - {role: assistant, content: '{"category": "network", "action": "stop"}'}
      - {role: user, content: "Alarm: Roller squeaks now and then"}
      - {role: assistant, content: '{"category": "mechanical", "action": "inspect"}'}
      - {role: user, content: "Alarm: Steam pipe ruptured, large loss of steam"}
      - {role: assistant, content: '{"category": "leak", "action": "stop"}'}
    prompt: "Alarm: {payload}"
    max_tokens: 32
    schema:
      type: object
      properties:
        category: {enum: [electrical, mechanical, leak, network, safety]}
        action: {enum: [inspect, stop]}
      required: [category, action]
      additionalProperties: false
