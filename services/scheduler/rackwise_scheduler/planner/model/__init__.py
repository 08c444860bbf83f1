"""The values that the planner is given and gives back: facts, demands, placements and refusals."""
