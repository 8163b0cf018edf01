# Rates how well a model picks tools from nothing but their declarations; see docs/schemas.md.
model:
  path: model.gguf
  context: 1024

tasks:
  warehouse:
    max_tokens: 48
    tools:
      - name: move_robot
        description: Send a robot to an aisle
        parameters:
          type: object
          properties:
            robot: {type: integer}
            aisle: {type: integer}
          required: [robot, aisle]
      - name: count_stock
        description: Count the stock of an item
        parameters:
          type: object
          properties:
            item: {enum: [bolts, gloves, tape, pallets]}
          required: [item]
      - name: set_door
        description: Raise or lower a dock door
        parameters:
          type: object
          properties:
            door: {type: integer}
            position: {enum: [up, down]}
          required: [door, position]
      - name: sound_alarm
        description: Sound the fire alarm
