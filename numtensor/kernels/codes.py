"""Numbers with a special meaning to both the steps and their callers."""

MISSING = -(2**63)  # In place of an id or a length where the input has no value.
UNKNOWN = -1  # The id of a value that is not in the vocabulary.

# A step returns one of these, or 1 + the position of the value that it refuses.
DONE = 0
NO_ROOM = -1

REFUSED = -1  # From a kernel that reads Python objects, for one that Python has to look at.
ANY_TABLE = 0  # In place of the dtype of an array that needs no check.

COMBINERS = ("sum", "mean", "sqrtn")
SUM, MEAN, SQRTN = range(3)

# How a number in a CSV cell is written, as bits. An UNCLEAR one does not show which mark is the decimal point.
GAP, WHOLE, DECIMAL, UNCLEAR, ODD = 0, 1, 2, 4, 8
CUT, STRAY_QUOTE = 0, -1

LINE_FEED, RETURN, QUOTE = b'\n\r"'
SPARE_BYTES = 64  # Around text that kernels scan or copy in whole vectors.

PERIODIC = "sin", "cos", "tan"
WIDEST_ANGLE = 1.5e6  # Less than 2**20 right angles. Kernels leave wider ones to NumPy.

DATE_PARTS = "year", "quarter", "month", "week", "day", "dayofyear", "weekday", "hour", "minute", "second", "timestamp"
LARGEST_PART = 366  # Of those that go round in a cycle.
