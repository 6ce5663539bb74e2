"""Print the scenario of a seed as a script for psql."""

import sys

from .families import chosen_families
from .scenario import Scenario

scenario = Scenario(int(sys.argv[1]), chosen_families())
print("\n".join(step.script() for step in scenario.setup + scenario.steps))
