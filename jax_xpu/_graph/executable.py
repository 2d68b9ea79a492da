"""A finalized `Graph`."""

import threading
from dataclasses import replace
from typing import Any

from jax_xpu._graph.nodes import Launch, Node
from jax_xpu._graph.plan import Plan
from jax_xpu._runtime import loader, transfers
from jax_xpu._runtime.device_list import Device
from jax_xpu._triton.call_arguments import Grid


class ExecutableGraph:
    """Runs a graph's commands with one call. Any number of threads may call it."""

    def __init__(self, plan: Plan, device: Device, graph: object) -> None:
        self._plan = plan
        self._device = device
        self._graph = graph
        self._positions = {step.node: position for position, step in enumerate(plan.steps)}
        self._symbols = plan.symbol_values()
        self._updating = threading.Lock()
        self._program = plan.program(device.target)
        self._executable = loader.load(self._program, device)

    def __call__(self, *arrays: Any) -> Any:
        """Takes an array for each input, and leaves them unchanged."""
        plan = self._plan
        if len(arrays) != len(plan.inputs):
            raise TypeError(f"The graph has {len(plan.inputs)} inputs, but got {len(arrays)} arrays.")
        transfers.refuse_tracers(arrays)
        arguments = [*arrays, *plan.constants.values()]
        return plan.out_tree.unflatten(
            transfers.run(self._executable, self._program, self._device, arguments, self._symbols)
        )

    def update(self, node: Node, /, *, grid: Grid | None = None, **scalars: Any) -> None:
        """Gives a node from `add_kernel` another grid or other scalar arguments, by name, for the calls that follow."""
        if not isinstance(node, Node):
            raise TypeError(f"update takes a node, such as `value.node`, but got {node!r}.")
        if node._graph is not self._graph:
            raise ValueError(f"{node!r} belongs to another graph. Update a subgraph before it is added.")
        with self._updating:
            steps = list(self._plan.steps)
            position = self._positions.get(node)
            if position is None or not isinstance(launch := steps[position].work, Launch):
                raise ValueError(
                    f"{node!r} cannot be updated: only a node that add_kernel made before finalize has a grid and "
                    "scalars. To vary a number in a recorded function, pass it as an input of shape ()."
                )
            steps[position] = replace(steps[position], work=launch.updated(grid, scalars))
            self._plan = replace(self._plan, steps=tuple(steps))
            self._symbols = self._plan.symbol_values()

    def to_dot(self) -> str:
        """The graph with its subgraphs merged, in Graphviz's language."""
        return self._plan.drawing().to_dot()
