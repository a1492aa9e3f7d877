"""Everything that people and other programs read. These modules depend on plain data alone."""
