"""Repairs for input that clients send and a template crashes on, loses or garbles."""

from collections.abc import Iterator
from functools import partial

from jinja2 import nodes

from titofuzz.data.case import Case
from titofuzz.data.messages import calls_of, is_text_part
from titofuzz.data.rendering import Render
from titofuzz.format.clues import field_read
from titofuzz.format.dialect import Support
from titofuzz.format.marks import MARK
from titofuzz.repair import forms, samples
from titofuzz.repair.layout import Line, inserted, original, rewritten
from titofuzz.repair.screen import Macro, Screen
from titofuzz.repair.source import Edit, NoEditError, Source, quoted, walk
from titofuzz.repair.steps import Step, Task, is_refused, natural
from titofuzz.repair.switchboard import Option, dropping, replacing
from titofuzz.repair.variants import Variant


def _screen(task: Task, form: forms.Form, *, may_refuse: bool = False) -> Screen:
    model, dialect = task.model, task.model.dialect

    def is_mended(render: Render, case: Case, prompt: bool) -> bool:
        given = render(case, prompt)
        if is_refused(given):
            return may_refuse or any(map(_has_no_text_form, case.messages))
        if form is forms.ARGUMENTS:  # A string is written as it came, whatever spacing the template gives a mapping.
            return given.ok and not form.is_mishandled(render, case, prompt, dialect)
        return given.ok and given.text == model.render(form.plain(case, dialect), prompt).text

    cases = list(form.examples(model))
    usable = (case for case, prompt in natural(cases) if model.render(form.plain(case, dialect), prompt).ok)
    return Screen(task, usable, partial(form.is_mishandled, dialect=dialect), is_mended)


def _has_no_text_form(message: dict[str, object]) -> bool:
    content = message.get("content")
    return isinstance(content, list) and not all(map(is_text_part, content))


def _reads(source: Source, key: str) -> list[nodes.Node]:
    return [it for it in walk(source.tree) if (read := field_read(it)) and read[1] == key and source.stretch(it)]


def _or_give_up(step: Step | None, fault: str) -> Step:
    if step is None:
        raise NoEditError(f"{fault}, and each edit that was tried either left that or changed a sound render")
    return step


def byte_order_mark(task: Task) -> Step | None:
    if not task.text.startswith("\ufeff"):
        return None
    return Step("take the byte-order mark out of every prompt", Variant(task.model, task.text[1:]), lambda *_: True)


def content_parts(task: Task) -> Step | None:
    screen = _screen(task, forms.CONTENT)
    unusual = [content for case, _ in screen.broken for it in _unusual(task, case) if (content := it.get("content"))]
    if not unusual:
        return None
    source = Source(task.text)
    name = source.fresh_name("text_of")
    has_data = task.model.dialect.results is Support.SUPPORTED and any(isinstance(it, dict) for it in unusual)
    refusal = "raise_exception('Content must be text.')"
    macro = [
        Line(f"{{% macro {name}(content) %}}"),
        Line("{% if content is string %}{{ content }}", 1),
        *[Line("{% elif content is mapping or content is number %}{{ content | tojson }}", 1)] * has_data,
        Line("{% else %}{% for part in content or [] %}", 1),
        Line(f"{{{{ part.text if part.type == 'text' else {refusal} }}}}", 2),
        Line("{% endfor %}{% endif %}", 1),
        Line("{% endmacro %}"),
    ]
    step = screen.rewrite(
        "accept content as a string or as text parts", source, [*_content_options(source, name)], Macro(name, macro)
    )
    return _or_give_up(step, "content in parts is mishandled") if any(map(_is_text, unusual)) else step


def _is_text(content: object) -> bool:
    return isinstance(content, str) or (isinstance(content, list) and all(map(is_text_part, content)))


def _unusual(task: Task, case: Case) -> list[dict[str, object]]:
    return [it for it in case.messages if forms.CONTENT.usual(it, task.model.dialect) != it]


def _content_options(source: Source, text_of: str) -> Iterator[Option]:
    reads = _reads(source, "content")
    tests = [it for read in reads if isinstance(it := source.parent(read), nodes.Test) and it.name == "string"]
    for test in tests:
        for blank in _blanks_otherwise(source.parent(test)):
            yield replacing(source, blank, f"{text_of}({source.code(test.node)})")
    for read in reads:
        code, parent = source.code(read), source.parent(read)
        if isinstance(parent, nodes.For) or (isinstance(parent, nodes.Filter) and parent.name.endswith("attr")):
            as_parts = f"[{{'type': 'text', 'text': {code}}}] if {code} is string else {code}"
            yield replacing(source, read, as_parts, is_loose=True)
        elif not isinstance(parent, nodes.Test | nodes.Getitem):
            yield replacing(source, read, f"{text_of}({code})")
            # Where results that are data are written as they come, only a list of parts may be touched.
            yield replacing(source, read, f"{text_of}({code}) if {_is_parts(code)} else {code}", is_loose=True)
    for test in (it for it in tests if not isinstance(source.parent(it), nodes.Not)):
        yield dropping(source, test) or replacing(source, test.node, f"{text_of}({source.code(test.node)})")
        yield replacing(source, test, f"{source.code(test)} or {_is_parts(source.code(test.node))}", is_loose=True)


def _is_parts(content: str) -> str:
    return f"{content} and {content}[0] is mapping and {content}[0].type == 'text'"


def _blanks_otherwise(choice: nodes.Node | None) -> list[nodes.Node]:
    """The empty strings that stand in for content that is no string."""
    match choice:
        case nodes.CondExpr(expr2=nodes.Const(value="") as blank):
            return [blank]
        case nodes.If(else_=[nodes.Assign(node=nodes.Const(value="") as blank)]):
            return [blank]
    return []


def null_content(task: Task) -> Step | None:
    screen = _screen(task, forms.NULL_CONTENT)
    if not screen.broken:
        return None
    source = Source(task.text)
    reads = _reads(source, "content")
    reads.sort(key=lambda it: isinstance(source.parent(it), nodes.Test))
    options = [replacing(source, it, f"{source.code(it)} or ''", is_loose=True) for it in reads]
    options += (replacing(source, it, f"{source.code(it)} | default('')", is_loose=True) for it in reads)
    return _or_give_up(screen.rewrite("read null content as empty", source, options), "null content is mishandled")


def empty_calls(task: Task) -> Step | None:
    screen = _screen(task, forms.NO_CALLS)
    if not screen.broken:
        return None
    source = Source(task.text)
    step = screen.rewrite("read an empty list of calls as none", source, [*_call_tests(source)])
    return _or_give_up(step, "an empty list of calls is mishandled")


def _call_tests(source: Source) -> Iterator[Option]:
    """Tests for whether the key is there become tests for whether it holds a call."""
    for node in reversed([it for it in walk(source.tree) if source.stretch(it)]):
        match node:
            case nodes.Compare(
                expr=nodes.Const(value="tool_calls"), ops=[nodes.Operand(op=("in" | "notin") as op) as of]
            ):
                yield replacing(source, node, "not " * (op == "notin") + f"{source.code(of.expr)}.tool_calls")
            case nodes.Not(node=nodes.Test(node=read, name=("none" | "defined") as name)) if _is_calls(source, read):
                yield replacing(source, node, "not " * (name == "defined") + source.code(read))
            case nodes.Test(node=read, name=("none" | "defined" | "undefined") as name) if _is_calls(source, read):
                if not isinstance(source.parent(node), nodes.Not):
                    yield replacing(source, node, "not " * (name != "defined") + source.code(read))


def _is_calls(source: Source, node: nodes.Node) -> bool:
    return (field_read(node) or ("", ""))[1] == "tool_calls" and source.stretch(node) is not None


def argument_forms(task: Task) -> Step | None:
    screen = _screen(task, forms.ARGUMENTS)
    if not screen.broken:
        return None
    source = Source(task.text)
    reads = _reads(source, "arguments")
    options = [it for read in [*reads, *_copies_of(source, reads)] for it in _as_json(source, read)]
    step = screen.rewrite("accept arguments as a mapping or as a JSON string", source, options)
    if step is None and task.model.dialect.arguments == "dict":
        # A template has no way to parse JSON, so one that writes each argument in a notation of its own cannot.
        screen = _screen(task, forms.ARGUMENTS, may_refuse=True)
        message = "Tool call arguments must be a mapping, not a JSON string."
        tests = ("{0} is string", "{0} is string and {0} | trim not in ['', '{{}}']")
        places = [(it, source.code(it)) for it in reads]
        places += ((it, f"{source.code(it)}.arguments") for it in _reads(source, "function"))
        edits = (_refusal_before(source, it, test.format(code), message) for it, code in places for test in tests)
        steps = (screen.step("refuse arguments that come as a JSON string", source, [edit]) for edit in edits)
        step = next(filter(None, steps), None)
    return _or_give_up(step, "one form of arguments is mishandled")


def _copies_of(source: Source, reads: list[nodes.Node]) -> list[nodes.Node]:
    """The uses of variables that are set to one of these."""
    assignments = (it for it in source.tree.find_all(nodes.Assign) if any(it.node is read for read in reads))
    names = {it.target.name for it in assignments if isinstance(it.target, nodes.Name)}
    return [it for it in source.tree.find_all(nodes.Name) if it.name in names and it.ctx == "load"]


def _as_json(source: Source, node: nodes.Node) -> Iterator[Option]:
    """Where the value is written: as it is if it is a string, and otherwise as JSON."""
    code, parent = source.code(node), source.parent(node)
    if isinstance(parent, nodes.Filter) and parent.node is node and parent.name in ("tojson", "string"):
        whole = next(it for it in source.ancestors(node) if source.stretch(it))
        other = source.code(whole) if parent.name == "tojson" else f"{code} | tojson"
        yield replacing(source, whole, f"{code} if {code} is string else {other}", is_loose=True)
    elif isinstance(parent, nodes.Output | nodes.Add | nodes.Concat):
        yield replacing(source, node, f"{code} if {code} is string else {code} | tojson", is_loose=True)


def _refusal(test: str, message: str) -> list[Line]:
    return [Line(f"{{% if {test} %}}"), Line(f"{{{{ raise_exception({quoted(message)}) }}}}", 1), Line("{% endif %}")]


def _refusal_before(source: Source, read: nodes.Node, test: str, message: str) -> Edit:
    unit = source.unit_of(read)
    return rewritten(source, unit, [*_refusal(test, message), original(source, unit)])


def lost_calls(task: Task) -> Step | None:
    """A template that has code for calls and drops some has no way to write them, so it should say so."""
    dialect = task.model.dialect
    if Support.PARTIAL not in (dialect.calls, dialect.parallel_calls):
        return None
    most = int(dialect.calls is not Support.PARTIAL)

    def is_unsound(render: Render, case: Case, prompt: bool) -> bool:
        return any(len(calls_of(message)) > most for message in case.messages)

    cases = [samples.sample(task.model, shape, tools=it) for shape in ("uc", "u2", "u2a") for it in (False, True)]
    screen = Screen(task, cases, is_unsound, lambda render, case, prompt: is_refused(render(case, prompt)))
    if not screen.broken or not all(_loses_a_call(task.model.render, *ask) for ask in screen.broken):
        return None
    source, test = Source(task.text), "messages | selectattr('tool_calls') | list"
    summary, message = "refuse tool calls, which were lost", "This template cannot write tool calls."
    if most:
        test = "messages | map(attribute='tool_calls') | select | map('length') | select('>', 1) | list"
        summary, message = "refuse parallel calls, which were lost", "This template writes one tool call in a turn."
    return _or_give_up(screen.step(summary, source, [inserted(source, _refusal(test, message))]), "calls are lost")


def _loses_a_call(render: Render, case: Case, prompt: bool) -> bool:
    calls = [call for message in case.messages for call in calls_of(message)]
    rendered = render(case, prompt)
    return not is_refused(rendered) and not all(it in rendered.text for it in MARK.findall(repr(calls))[1::2])


def json_values(task: Task) -> Step | None:
    def is_unsound(render: Render, case: Case, prompt: bool) -> bool:
        return bool(forms.PYTHON_REPR.search(render(case, prompt).text))

    def is_mended(render: Render, case: Case, prompt: bool) -> bool:
        before, after = (len(forms.PYTHON_REPR.findall(it(case, prompt).text)) for it in (task.model.render, render))
        return render(case, prompt).ok and after < before

    screen = Screen(task, forms.typed_values(task.model), is_unsound, is_mended)
    if not screen.broken or task.model.dialect.pythonic_calls:
        return None
    source = Source(task.text)
    values = (it for it in walk(source.tree) if isinstance(it, nodes.Name) or field_read(it))
    options = [option for value in values if source.stretch(value) for option in _as_json(source, value)]
    return screen.rewrite("write values as JSON, not as Python prints them", source, options)
