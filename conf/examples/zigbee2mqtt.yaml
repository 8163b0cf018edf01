# Zigbee2MQTT: when a sensor reports water, its friendly name tells which room the caretaker should go to. The
# result stays on the broker until the sensor is dry again.
#     slmd -c zigbee2mqtt.yaml
#     mosquitto_sub -v -t 'building/leaks/+'
#     mosquitto_pub -t zigbee2mqtt/dishwasher -m '{"battery": 97, "linkquality": 120, "water_leak": true}'
#     slmctl score -c zigbee2mqtt.yaml --task leaks zigbee2mqtt.jsonl

model:
  path: /var/lib/slmd/model.gguf

tasks:
  leaks:
    subscribe: zigbee2mqtt/+
    when:
      payload.water_leak: true
    dedupe: 1h                # a device repeats its whole state whenever any part of it changes
    system: You tell which room a water sensor is in.
    messages:
      - {role: user, content: "Sensor: behind the fridge"}
      - {role: assistant, content: '{"room": "kitchen"}'}
      - {role: user, content: "Sensor: toilet"}
      - {role: assistant, content: '{"room": "bathroom"}'}
      - {role: user, content: "Sensor: sump pump"}
      - {role: assistant, content: '{"room": "basement"}'}
    prompt: "Sensor: {1}"
    schema: {type: object, properties: {room: {enum: [kitchen, bathroom, basement]}}, required: [room]}
    publish: building/leaks/{1}
    output: {room: "{json.room}", battery: "{payload.battery}", since: "{time}"}
    retain: true
