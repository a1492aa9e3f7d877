"""Hypothesis strategies for chats. Pass a model from `titofuzz.load_model` to get cases in its dialect."""

from titofuzz.strategies.conversations import cases, contents, message_lists, prefills
from titofuzz.strategies.tools import tool_calls, tool_lists, tool_results, tool_schemas

__all__ = ["cases", "contents", "message_lists", "prefills", "tool_calls", "tool_lists", "tool_results", "tool_schemas"]
