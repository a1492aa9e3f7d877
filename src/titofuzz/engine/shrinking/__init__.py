"""From a failing case to the smallest and tamest one with the same fault."""
