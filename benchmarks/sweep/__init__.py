"""Each public feature at 1, 1,000 and a million rows, on awkward inputs, beside its fastest peer."""
