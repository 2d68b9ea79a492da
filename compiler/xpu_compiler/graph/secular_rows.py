"""The rows of the two tables in which the merges of divide and conquer keep what they know of each slot."""

# Floats. A piece's poles, weights and shifts are in rising order.
VALUE, POLE, WEIGHT, SHIFT, UNIT, COSINE, SINE = FLOAT_ROWS = range(7)

# Integers: the slot that a pole came from, and the pole that a root is shifted from.
SOURCE, ORIGIN = PLACE_ROWS = range(2)
