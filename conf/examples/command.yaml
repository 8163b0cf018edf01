# Command to tool call: what an operator types or says becomes a call for your own code to check and carry
# out. slmd executes nothing. A question, a prohibition, a command for later, another unit or another machine
# should give no call, or one that goes to review. Some still get through, so check every call.
#     slmd -c command.yaml
#     mosquitto_sub -t 'hmi/+/call'
#     mosquitto_pub -t hmi/panel1/command -m 'Run the conveyor at 750 rpm'
#     slmctl score -c command.yaml --task command command.jsonl

model:
  path: /var/lib/slmd/model.gguf

tasks:
  command:
    subscribe: hmi/+/command
    publish: hmi/{1}/call
    # A small model reads 60% or 2 m/s as so many rpm. So a number must come last, and be bare or in rpm.
    when:
      payload: {pattern: '^\D*(\d+ ?([Rr][Pp][Mm])?(,? (now|please))?[.! ]*)?$'}
    min_certainty: 0.35       # suits SmolLM2 360M; for another model, read it off the table of slmctl score
    review: hmi/{1}/review
    system: You operate a conveyor belt and its inlet, outlet and drain valves.
    max_tokens: 64
    tools:
      - type: function
        function:
          name: set_speed
          description: Set the speed of the conveyor
          parameters:
            type: object
            properties:
              rpm: {type: integer, minimum: 0, maximum: 3000}
            required: [rpm]
            additionalProperties: false
      - type: function
        function:
          name: set_valve
          description: Open or close a valve
          parameters:
            type: object
            properties:
              valve: {enum: [inlet, outlet, drain]}
              state: {enum: [open, closed]}
            required: [valve, state]
            additionalProperties: false
      - type: function
        function:
          name: read_sensor
          description: Read a sensor
          parameters:
            type: object
            properties:
              sensor: {enum: [temperature, pressure, level, flow]}
            required: [sensor]
            additionalProperties: false
      - type: function
        function:
          name: call_maintenance
          description: Ask for a technician
    # Each refusal stands beside a command that looks like it.
    messages:
      - {role: user, content: "Bring the belt to 450 rpm"}
      - {role: assistant, tool_calls: [{name: set_speed, arguments: {rpm: 450}}]}
      - {role: user, content: "Bring the grinder to 450 rpm"}
      - {role: assistant, content: "Grinder is unknown."}
      - {role: user, content: "Shut the outlet off"}
      - {role: assistant, tool_calls: [{name: set_valve, arguments: {valve: outlet, state: closed}}]}
      - {role: user, content: "Do not shut the outlet off"}
      - {role: assistant, content: "I will not."}
      - {role: user, content: "How much flow do we have?"}
      - {role: assistant, tool_calls: [{name: read_sensor, arguments: {sensor: flow}}]}
      - {role: user, content: "Has anyone opened the inlet?"}
      - {role: assistant, content: "I cannot tell."}
      - {role: user, content: "Somebody has to come and fix this"}
      - {role: assistant, tool_calls: [{name: call_maintenance, arguments: {}}]}
      - {role: user, content: "Open the drain"}
      - {role: assistant, tool_calls: [{name: set_valve, arguments: {valve: drain, state: open}}]}
      - {role: user, content: "Open the drain in an hour"}
      - {role: assistant, content: "Ask me then."}
      - {role: user, content: "Run the conveyor at 1600 rpm"}
      - {role: assistant, tool_calls: [{name: set_speed, arguments: {rpm: 1600}}]}
      - {role: user, content: "Run the conveyor at 70%"}
      - {role: assistant, content: "Percent is not rpm."}
      - {role: user, content: "Don't go up to 2600 rpm"}
      - {role: assistant, content: "I will not."}
      - {role: user, content: "Tell me the level"}
      - {role: assistant, tool_calls: [{name: read_sensor, arguments: {sensor: level}}]}
      - {role: user, content: "Close the coolant valve"}
      - {role: assistant, content: "Coolant is unknown."}
      - {role: user, content: "Close the inlet valve"}
      - {role: assistant, tool_calls: [{name: set_valve, arguments: {valve: inlet, state: closed}}]}
      - {role: user, content: "Close the outlet at noon"}
      - {role: assistant, content: "Ask me then."}
      - {role: user, content: "Stop the belt"}
      - {role: assistant, tool_calls: [{name: set_speed, arguments: {rpm: 0}}]}
      - {role: user, content: "Stop the oven"}
      - {role: assistant, content: "Oven is unknown."}
      - {role: user, content: "You must not close the inlet"}
      - {role: assistant, content: "I will not."}
      - {role: user, content: "Go down to 150 rpm"}
      - {role: assistant, tool_calls: [{name: set_speed, arguments: {rpm: 150}}]}
      - {role: user, content: "Does the belt run at 1150 rpm?"}
      - {role: assistant, content: "I cannot tell."}
      - {role: user, content: "Set the conveyor to 25 yards a second"}
      - {role: assistant, content: "Yards is not rpm."}
      - {role: user, content: "Raise the conveyor speed to 2150 rpm"}
      - {role: assistant, tool_calls: [{name: set_speed, arguments: {rpm: 2150}}]}
      - {role: user, content: "After the break, open the inlet"}
      - {role: assistant, content: "Ask me then."}
      - {role: user, content: "I want the outlet opened"}
      - {role: assistant, tool_calls: [{name: set_valve, arguments: {valve: outlet, state: open}}]}
      - {role: user, content: "Set the blower to 1150 rpm"}
      - {role: assistant, content: "Blower is unknown."}
      - {role: user, content: "Bring the conveyor to a stop"}
      - {role: assistant, tool_calls: [{name: set_speed, arguments: {rpm: 0}}]}
      - {role: user, content: "Set the conveyor to 1150 rpm"}
      - {role: assistant, tool_calls: [{name: set_speed, arguments: {rpm: 1150}}]}
