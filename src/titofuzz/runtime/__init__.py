"""Correct versions of what training code gets wrong. They run in the caller's process, on the caller's tokenizer."""
