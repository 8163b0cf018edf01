# Command to tool call: what an operator types or says becomes a call for your own code to check and carry
# out. slmd executes nothing. A question, a prohibition, a command for later, another unit or another machine
# should give no call. A call can still be wrong, so check each one.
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
    # A small model overlooks a "not" or a "tomorrow", and reads 60% as so many rpm. So it is asked only if every
    # word belongs to one kind of command. Anything else gets no reply: add the words that your operators use.
    when:
      payload:
        anyOf:
          # A speed, whose number comes last.
          - pattern: "(?i)^((please|now|set|run|make|put|take|bring|change|adjust|turn|go|move|speed|slow|raise|\
              increase|lower|reduce|decrease|drop|up|down|the|it|conveyor|belt|to|at|on|of)[ ,:=]+)+\
              ([0-9]+|((a|and|one|two|three|four|five|six|seven|eight|nine|[a-z]+teen|[a-z]+ty)[ -]|\
              hundred ?|thousand ?)+)( ?rpm)?(,? (now|please))*[.! ]*$"
          # A stop.
          - pattern: "(?i)^(?=.*(stop|halt|off|shut))((please|now|right now|right away|at once|immediately|stop|halt|\
              bring|to a|turn|switch|off|shut|shut down|the|conveyor|belt)([ ,.!]+|$))+$"
          # A valve, with its name and its state.
          - pattern: "(?i)^(?=.*(inlet|outlet|drain))(?=.*(open|close|shut))((please|now|right now|right away|at once|\
              immediately|i want|i need|get|set|to|open|opened|close|closed|shut|up|off|the|inlet|outlet|drain|\
              valve)([ ,.!]+|$))+$"
          # A reading.
          - pattern: "(?i)^((please|now|right now|what is|what's|how (hot|warm|full|high) is|how much|do we have|\
              read|show|check|measure|report|get|give|tell|me|us|the|it|current|tank|temperature|pressure|level|\
              flow|rate|sensor|reading|value)([ ,.!?]+|$))+$"
          # A technician.
          - pattern: "(?i)^((please|now|right now|right away|at once|immediately|i need|we need|call|send|get|fetch|\
              page|ask|for|from|a|an|the|someone|somebody|maintenance|technician|mechanic|electrician|engineer|\
              to come|over|here|(at|to) line [0-9]+)([ ,.!]+|$))+$"
    min_certainty: 0.6        # suits the default model; for another, read it off the table of slmctl score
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
          name: stop_conveyor
          description: Stop the conveyor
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
    # Refusals among these would teach the default model to refuse everything.
    messages:
      - {role: user, content: "Bring the belt to 450 rpm"}
      - {role: assistant, tool_calls: [{name: set_speed, arguments: {rpm: 450}}]}
      - {role: user, content: "Shut the outlet off"}
      - {role: assistant, tool_calls: [{name: set_valve, arguments: {valve: outlet, state: closed}}]}
      - {role: user, content: "How much flow do we have?"}
      - {role: assistant, tool_calls: [{name: read_sensor, arguments: {sensor: flow}}]}
      - {role: user, content: "Open the drain"}
      - {role: assistant, tool_calls: [{name: set_valve, arguments: {valve: drain, state: open}}]}
      - {role: user, content: "Stop the belt"}
      - {role: assistant, tool_calls: [{name: stop_conveyor, arguments: {}}]}
      - {role: user, content: "Send for an electrician"}
      - {role: assistant, tool_calls: [{name: call_maintenance, arguments: {}}]}
      - {role: user, content: "Close the inlet valve"}
      - {role: assistant, tool_calls: [{name: set_valve, arguments: {valve: inlet, state: closed}}]}
      - {role: user, content: "Tell me the level"}
      - {role: assistant, tool_calls: [{name: read_sensor, arguments: {sensor: level}}]}
      - {role: user, content: "Bring the conveyor to a stop"}
      - {role: assistant, tool_calls: [{name: stop_conveyor, arguments: {}}]}
      - {role: user, content: "I want the outlet opened"}
      - {role: assistant, tool_calls: [{name: set_valve, arguments: {valve: outlet, state: open}}]}
      - {role: user, content: "Raise the conveyor speed to 2150 rpm"}
      - {role: assistant, tool_calls: [{name: set_speed, arguments: {rpm: 2150}}]}
