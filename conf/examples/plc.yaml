# A PLC with one fixed reply topic and no JSON parser: it publishes the operator's note on a stop as plain
# text, and gets one word back to compare with its downtime reasons. Errors never reach that topic; they go to
# slm/<node>/response/downtime/<id>.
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
    output: text
    timeout_ms: 30000         # the PLC has given up by then
    system: |-
      An operator notes why a machine stopped. Give the reason in one word:
      cleaning: washing, rinsing, wiping, disinfecting
      shortage: a material has run out or was not delivered
      repair: something is broken or worn, and is being fixed
      break: people are away to eat, rest or meet
    messages:
      - {role: user, content: "Note: no more pallets"}
      - {role: assistant, content: shortage}
      - {role: user, content: "Note: hosing down the floor"}
      - {role: assistant, content: cleaning}
      - {role: user, content: "Note: motor failed, being replaced"}
      - {role: assistant, content: repair}
      - {role: user, content: "Note: gone for dinner"}
      - {role: assistant, content: break}
      - {role: user, content: "Note: scrubbing the tank"}
      - {role: assistant, content: cleaning}
      - {role: user, content: "Note: staff at a briefing"}
      - {role: assistant, content: break}
      - {role: user, content: "Note: waiting for foil, the stock is used up"}
      - {role: assistant, content: shortage}
      - {role: user, content: "Note: cracked hose"}
      - {role: assistant, content: repair}
    prompt: "Note: {payload}"
    temperature: 0
    max_tokens: 4
    stop: ["\n", ".", ":", ","]
