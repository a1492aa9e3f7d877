"""`titofuzz fix`: edits that make a model ready to train, and the proof that they do no harm."""
