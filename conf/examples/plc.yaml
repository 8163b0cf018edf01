# A PLC with one fixed reply topic and no JSON parser: it publishes the operator's note on a stop as plain
# text, and gets one word back to compare with its downtime reasons. The schema allows no other word. Errors
# never reach that topic; they go to slm/<node>/response/downtime/<id>.
#     slmd -c plc.yaml
#     mosquitto_sub -t plc/filler/reason
#     mosquitto_pub -t plc/filler/note -m 'ran out of caps'
#     slmctl score -c plc.yaml --task downtime plc.jsonl

model:
  path: /var/lib/slmd/model.gguf

tasks:
  downtime:
    subscribe: plc/filler/note
    publish: plc/filler/reason
    output: "{json.reason}"
    timeout_ms: 30000         # the PLC has given up by then
    system: |-
      An operator notes why a machine stopped. Give the reason:
      cleaning: washing, rinsing, wiping, disinfecting
      shortage: a material has run out or was not delivered
      repair: something is broken or worn, and is being fixed
      staff: people are away to eat, rest or meet
    messages:
      - {role: user, content: "Note: no more pallets"}
      - {role: assistant, content: '{"reason": "shortage"}'}
      - {role: user, content: "Note: hosing down the floor"}
      - {role: assistant, content: '{"reason": "cleaning"}'}
      - {role: user, content: "Note: motor failed, being replaced"}
      - {role: assistant, content: '{"reason": "repair"}'}
      - {role: user, content: "Note: gone for dinner"}
      - {role: assistant, content: '{"reason": "staff"}'}
      - {role: user, content: "Note: scrubbing the tank"}
      - {role: assistant, content: '{"reason": "cleaning"}'}
      - {role: user, content: "Note: staff at a briefing"}
      - {role: assistant, content: '{"reason": "staff"}'}
      - {role: user, content: "Note: waiting for foil, the stock is used up"}
      - {role: assistant, content: '{"reason": "shortage"}'}
      - {role: user, content: "Note: cracked hose"}
      - {role: assistant, content: '{"reason": "repair"}'}
      - {role: user, content: "Note: the sugar silo is empty"}
      - {role: assistant, content: '{"reason": "shortage"}'}
      - {role: user, content: "Note: coffee in the rest room"}
      - {role: assistant, content: '{"reason": "staff"}'}
      - {role: user, content: "Note: steaming the mixer"}
      - {role: assistant, content: '{"reason": "cleaning"}'}
      - {role: user, content: "Note: changing a torn seal"}
      - {role: assistant, content: '{"reason": "repair"}'}
      - {role: user, content: "Note: out of tape"}
      - {role: assistant, content: '{"reason": "shortage"}'}
      - {role: user, content: "Note: eating a snack"}
      - {role: assistant, content: '{"reason": "staff"}'}
      - {role: user, content: "Note: corks have not arrived"}
      - {role: assistant, content: '{"reason": "shortage"}'}
      - {role: user, content: "Note: workers in a training session"}
      - {role: assistant, content: '{"reason": "staff"}'}
    prompt: "Note: {payload}"
    schema: {type: object, properties: {reason: {enum: [cleaning, shortage, repair, staff]}}, required: [reason]}
