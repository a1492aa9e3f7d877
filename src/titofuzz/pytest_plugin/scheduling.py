"""Keeps a model's tests on one xdist worker, as one search answers them all."""

import re
from collections.abc import Sequence
from typing import Any

import pytest
from xdist.scheduler import LoadGroupScheduling, LoadScheduling, WorkStealingScheduling

_MODEL = re.compile(r"((?:[^:]*zoo[^:/]*\.toml)?::.+)::[^:]+")


def keeping_models_together(scheduler: Any, config: pytest.Config, log: Any) -> Any:
    """The other schedulers either do so already or are somebody's deliberate choice."""
    splits_models = type(scheduler) in (LoadScheduling, LoadGroupScheduling, WorkStealingScheduling)
    return ZooAwareScheduling(scheduler, config, log) if splits_models else scheduler


class _ByModel(LoadGroupScheduling):  # type: ignore[misc]
    def _split_scope(self, nodeid: str) -> str:
        match = _MODEL.fullmatch(nodeid)
        return match[1] if match else str(super()._split_scope(nodeid))


class ZooAwareScheduling:
    """xdist picks its scheduler before any test is collected. This stays the usual one unless a zoo turns up."""

    def __init__(self, scheduler: Any, config: pytest.Config, log: Any) -> None:
        self._scheduler, self._config, self._log = scheduler, config, log

    def add_node_collection(self, node: Any, collection: Sequence[str], *groups: Any) -> None:
        if not isinstance(self._scheduler, _ByModel) and any(map(_MODEL.fullmatch, collection)):
            nodes, self._scheduler = self._scheduler.nodes, _ByModel(self._config, self._log)
            for each in nodes:
                self._scheduler.add_node(each)
        self._scheduler.add_node_collection(node, collection, *groups)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._scheduler, name)
