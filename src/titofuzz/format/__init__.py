"""What a template means: its dialect (what it accepts) and its framing (where turns begin and end)."""
