"""The texts of the serving sections. All are made up."""

import itertools
from pathlib import Path

RULES = " ".join(Path(__file__).with_name("plant.txt").read_text().split())

MACHINES = ["filler", "capper", "labeller", "rinser", "case packer", "palletizer", "syrup pump", "conveyor"]
FAULTS = ["motor current high", "air pressure low", "bearing temperature high", "guard door open"]
ALARMS = [
    f"Line {i % 3 + 1} {machine}: {fault}."
    for i, (fault, machine) in enumerate(itertools.product(FAULTS, MACHINES))
]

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

PASSAGE = (
    "Before opening the pump, close the suction and discharge valves, switch off the motor and lock its "
    "isolator. Drain the casing through the plug at its lowest point. Remove the coupling guard, then the "
    "four bolts of the bearing bracket, and pull the rotating assembly straight back. Inspect the impeller "
    "for pitting and the shaft sleeve for grooves. Always fit a new casing gasket, and turn the shaft by "
    "hand before restoring power."
)
QUOTING = {"system": "You copy text exactly.", "prompt": f"Repeat this text word for word:\n\n{PASSAGE}"}
FREE_TEXTS = [
    {"system": "You are a helpful assistant.", "prompt": prompt}
    for prompt in ["Explain why a centrifugal pump cavitates.", "Write a short story about a night shift."]
]
