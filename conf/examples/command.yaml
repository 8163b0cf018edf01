# Command to tool call: what an operator types or says becomes a call for your own code to check and carry
# out. slmd executes nothing.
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
    min_certainty: 0.5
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
