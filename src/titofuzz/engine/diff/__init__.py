"""The search for conversations on which two models differ."""
