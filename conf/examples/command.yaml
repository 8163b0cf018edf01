# Command to tool call: what an operator types or says becomes a call for your own code to check and carry
# out. slmd executes nothing. A question, a prohibition, a command for later, another unit or another machine
# goes to review instead, as does all that slmd is unsure of. A call can still be wrong, so check each one.
#     slmd -c command.yaml
#     mosquitto_sub -v -t 'hmi/+/call' -t 'hmi/+/review'
#     mosquitto_pub -t hmi/panel1/command -m 'Run the conveyor at 750 rpm'
#     slmctl score -c command.yaml --task command command.jsonl

model:
  path: /var/lib/slmd/model.gguf

tasks:
  command:
    subscribe: hmi/+/command
    publish: hmi/{1}/call
    # A small model overlooks a "not" or a "tomorrow", and reads 60% as so many rpm. So this task takes only
    # sentences of a known form, and the task below all others. Add the words that your operators use.
    when:
      payload: &known
        allOf:
          # Its paragraphs are: polite words; a speed, a stop, a valve, a reading or a technician; polite words.
          - pattern: "(?i)^(?!the )((please|kindly|hey|hi|ok|okay|now|just|quick|quickly|go ahead and|let['’]?s|\
              (can|could|would|will) you|(i|we)( need| want| would like|['’]d like)( you)?( to)?)[ ,]+)*(\
              \
              (?=.*(rpm|speed|slow|conveyor|belt|it to))\
              ((set|run|running|make|let|put|take|bring|get|give me|change|adjust|turn|go|move|new|the|it|\
              (conveyor|belt)(['’]s)?|speed|rpm|to|at|on|of)[ ,:=]+|\
              (slow|raise|increase|boost|ramp|bump|lower|reduce|decrease|drop|back|up|down|off) (?=.*to ))*\
              ([0-9]+|((a|and|one|two|three|four|five|six|seven|eight|nine|[a-z]+teen|[a-z]+ty)[ -]|\
              hundred ?|thousand ?)+)( ?rpm)?( (on|for) the (conveyor|belt))?|\
              \
              (stop|halt|kill|pause|(shut|turn|switch) off|shut down)( it|( the| that| this)?( conveyor| belt)+)?|\
              ((shut|turn|switch|bring) )?(the )?(conveyor |belt )+(off|stop|to a stop|to a halt)|\
              shut( the)?( conveyor| belt)+ down|(get )?the( conveyor| belt)+ stopped|\
              \
              (open|close|shut)( up| off)?( the)?( tank(['’]s)?)? (inlet|outlet|drain)( valve)?( up| off)?|\
              (set )?(inlet|outlet|drain)( valve)?[:,]?( to)? (open|close|closed|shut)|\
              ((set|get|have) )?the (inlet|outlet|drain)( valve)?( to)? (open|opened|closed|shut)|\
              \
              (((what|how)( is|['’]s)?|read|show|display|check|measure|report|get|give|tell|take|see|know|let|me|us|\
              out|on|a|the|current|liquid|tank(['’]s)?) )*(temp|temperature|pressure|level|flow)\
              ( (rate|sensor|gauge|meter|indicator|display|reading|value|check|(of|in) the tank))*|\
              how (hot|warm|full|high) is( it|( the)? (tank|temperature|pressure|level|flow))|\
              how much (pressure|flow) do we have|\
              \
              ((call|send|get|fetch|page|ask|request|notify|alert|contact|have|need|help|me|us|in|for|from|a|an|the|\
              someone|somebody) )*(maintenance|technician|mechanic|electrician|engineer|fitter)\
              ( (technician|engineer|specialist|personnel|service|team|crew|\
              (to )?come|over|down|here|(at|to) line [0-9]+))*\
              \
              )([ ,]+(please|thanks|thank you|for me|again|now|right now|right away|at once|immediately|asap))*[.!? ]*$"
          # Only a request or a reading may end in a question mark.
          - pattern: "(?i)^[^?]*$|(can|could|would|will) you|temp|pressure|level|flow|how"
    min_certainty: 0.7        # suits the default model; for another, read it off the table of slmctl score
    review: hmi/{1}/review
    system: &system You operate a conveyor belt and its inlet, outlet and drain valves.
    max_tokens: 64
    tools: &tools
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
    messages: &examples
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
      - {role: user, content: "Hey, switch that belt off"}
      - {role: assistant, tool_calls: [{name: stop_conveyor, arguments: {}}]}
      - {role: user, content: "Raise the conveyor speed to 2150 rpm"}
      - {role: assistant, tool_calls: [{name: set_speed, arguments: {rpm: 2150}}]}

  # So that no sentence vanishes. The model's guess comes with the operator's words, and must not be carried
  # out unless a person confirms it: for "Don't stop the belt", it may well be a stop.
  unknown:
    subscribe: hmi/+/command
    publish: hmi/{1}/review
    when: {payload: {not: *known}}
    system: *system
    max_tokens: 64
    tools: *tools
    messages: *examples
