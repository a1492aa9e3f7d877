"""The smallest message of each kind, with a mark for every value, from which a format is learned."""

from titofuzz.data.messages import make_call, make_result, make_tool, say
from titofuzz.format.marks import mark

SYSTEM, USER, REPLY, FOLLOW_UP, LAST_REPLY = map(mark, ("system", "user", "reply", "follow", "last"))
REASONING, PREAMBLE, RESULT, OTHER_RESULT = map(mark, ("ponder", "preamble", "result", "answer"))
FUNCTION, KEY, ARGUMENT, DESCRIPTION = map(mark, ("function", "key", "value", "about"))
OTHER_FUNCTION, OTHER_ARGUMENT = map(mark, ("other", "second"))

call = make_call(FUNCTION, {KEY: ARGUMENT}, 1)
other_call = make_call(OTHER_FUNCTION, {KEY: OTHER_ARGUMENT}, 2)
tools = [
    make_tool(name, DESCRIPTION, {KEY: {"type": "string", "description": mark("detail")}}, [KEY])
    for name in (FUNCTION, OTHER_FUNCTION)
]

system = say("system", SYSTEM)
user = say("user", USER)
reply = say("assistant", REPLY)
follow_up = say("user", FOLLOW_UP)
last_reply = say("assistant", LAST_REPLY)
calling = say("assistant", "", tool_calls=[call])
calling_twice = say("assistant", "", tool_calls=[call, other_call])
result = make_result(call, RESULT)
other_result = make_result(other_call, OTHER_RESULT)
