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
    system: You turn an operator's command into one call of a tool.
    tool_choice: required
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
      - {role: user, content: "Shut the outlet off"}
      - {role: assistant, tool_calls: [{name: set_valve, arguments: {valve: outlet, state: closed}}]}
      - {role: user, content: "How much flow do we have?"}
      - {role: assistant, tool_calls: [{name: read_sensor, arguments: {sensor: flow}}]}
      - {role: user, content: "Somebody has to come and fix this"}
      - {role: assistant, tool_calls: [{name: call_maintenance, arguments: {}}]}
      - {role: user, content: "I want the drain opened"}
      - {role: assistant, tool_calls: [{name: set_valve, arguments: {valve: drain, state: open}}]}
