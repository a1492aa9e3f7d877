"""Learns a template's dialect from what shows in its output. What it raises, or omits to raise, proves nothing."""

from collections.abc import Collection

from titofuzz.models.probe.calls import learn_calls
from titofuzz.models.probe.prober import Prober
from titofuzz.models.probe.reasoning import learn_reasoning
from titofuzz.models.probe.switches import learn_switches
from titofuzz.models.probe.turns import learn_turns
from titofuzz.models.probe.wording import learn_wording


def probe(prober: Prober, control_tokens: Collection[str] = (), fixed_variables: Collection[str] = ()) -> Prober:
    """Each step refines `prober.dialect`, and later steps speak the dialect learned so far."""
    learn_turns(prober)
    learn_calls(prober)
    learn_switches(prober, fixed_variables)
    learn_reasoning(prober)
    learn_wording(prober, control_tokens)
    return prober
