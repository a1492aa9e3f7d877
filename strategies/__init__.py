"""Hypothesis strategies for chats. Pass a model from `titofuzz.load_model` to get cases in its dialect."""

# A worker uses the ladder and the twists, and is spared the import of Hypothesis.
__lazy_modules__ = ["titofuzz.strategies.conversations", "titofuzz.strategies.values"]

from titofuzz.strategies.conversations import cases, contents, message_lists, prefills
from titofuzz.strategies.values import tool_calls, tool_lists, tool_results, tool_schemas

__all__ = ["cases", "contents", "message_lists", "prefills", "tool_calls", "tool_lists", "tool_results", "tool_schemas"]
