"""The texts of the serving sections. All are made up."""

import itertools
from pathlib import Path

RULES = " ".join(Path(__file__).with_name("plant.txt").read_text().split())

MACHINES = ["filler", "capper", "labeller", "rinser", "case packer", "palletizer", "syrup pump", "conveyor"]
FAULTS = ["motor current high", "air pressure low", "bearing temperature high", "guard door open", "no link"]
ALARMS = [
    f"Line {i % 3 + 1} {machine}: {fault}."
    for i, (fault, machine) in enumerate(itertools.product(FAULTS, MACHINES))
]
# That of conf/examples/triage.yaml.
TRIAGE = {
    "type": "object",
    "properties": {
        "category": {"enum": ["electrical", "mechanical", "leak", "network", "safety"]},
        "severity": {"enum": ["minor", "major"]},
    },
    "required": ["category", "severity"],
    "additionalProperties": False,
}

OPENINGS = [
    "The history of the steam engine begins long before the factories of the north, with miners who needed "
    "to lift water out of ever deeper shafts and who had only horses and buckets to do it with",
    "Once upon a time, in a village at the edge of a great forest, there lived an old clockmaker who had "
    "never once been late for anything, until the morning on which a stranger knocked at his door",
    "Baking good bread at home takes little more than flour, water, salt and patience, but each step has "
    "its reasons, and this long guide goes through all of them in order, starting with the choice of flour",
    "Rivers shape the land in three ways, by wearing it down, by carrying the pieces away and by laying "
    "them down again, and this chapter describes each of these in detail, with examples from every "
    "continent",
    "My first week as a keeper at the lighthouse was the longest of my life, and I will tell it here day by "
    "day, just as I wrote it down at the time in the back of the station's weather book",
]

QUOTING = """Repeat this procedure word for word:

1. Stop the filler and press the red emergency button on the main panel.
2. Close the inlet valve V-101 and wait until the pressure gauge shows 0 bar.
3. Remove the four bolts from the pump housing and lift off the cover.
4. Check the mechanical seal for cracks, and replace it if it is worn.
5. Tighten the bolts crosswise to 45 Nm and open the inlet valve slowly.
6. Start the pump at low speed and watch the housing for leaks for five minutes."""
