"""Marked messages for probing. Each mark is a word that no template holds, so it shows where a field went."""

from titofuzz.data.messages import make_call, make_result, make_tool, say

SYSTEM, USER, REPLY, FOLLOW_UP, LAST_REPLY = "zqsystem", "zquser", "zqreply", "zqfollow", "zqlast"
REASONING, PREAMBLE, RESULT, DESCRIPTION = "zqponder", "zqpreamble", "zqresult", "zqabout"
FUNCTION, ARGUMENT, OTHER_FUNCTION, OTHER_ARGUMENT = "zqfunction", "zqvalue", "zqother", "zqsecond"

call = make_call(FUNCTION, {"zqkey": ARGUMENT}, 1)
other_call = make_call(OTHER_FUNCTION, {"zqkey": OTHER_ARGUMENT}, 2)
tools = [
    make_tool(name, DESCRIPTION, {"zqkey": {"type": "string", "description": "zqdetail"}}, ["zqkey"])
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
other_result = make_result(other_call, "zqanswer")
