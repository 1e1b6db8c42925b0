"""The report as one offline page.

Groups are laid out once, and both graphs are drawn from that layout, so partners stand level.
"""

import heapq
from collections import defaultdict
from importlib import resources
from typing import Any

import click
import jinja2

from nnvm_compat.diff import attributes, kernel_shapes, layout, terminal
from nnvm_compat.diff.model import KERNEL, Model, Node, shown
from nnvm_compat.diff.report import Difference, Report, summary

_Edges = set[tuple[int, int]]


def render(report: Report) -> str:
    folder = resources.files(__package__)
    template, style, script = (
        (folder / f"page.{suffix}").read_text(encoding="utf-8") for suffix in ("html", "css", "js")
    )
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(template).render(
        report=report,
        sides=[summary(report.old), summary(report.new)],
        numbers=list(map(click.unstyle, terminal.numbers(report, everything=True))),
        data=_data(report),
        style=style,
        script=script,
    )


def _data(report: Report) -> dict[str, Any]:
    home = {
        node: index
        for index, group in enumerate(report.groups)
        for nodes in (*group.nodes, *group.weights)
        for node in nodes
    }
    edges = []
    for side in (0, 1):
        drawn = {node for group in report.groups for node in group.nodes[side]}
        pairs = ((home[s], home[node]) for node in drawn for s in node.inputs if s in drawn)
        edges.append({(source, target) for source, target in pairs if source != target})
    order = _sorted(len(report.groups), edges[0] | edges[1])
    forward = {(order[s], order[t]) for s, t in edges[0] | edges[1] if order[s] < order[t]}
    # Where one side has a node that the other skips, both can keep to one column.
    targets = defaultdict(list)
    for source, target in edges[0] ^ edges[1]:
        targets[source].append(target)
    shortcuts = {
        (order[source], order[end])
        for source, middles in targets.items()
        for middle in middles
        if not all(report.groups[middle].nodes) and order[source] < order[middle]
        for end in targets.get(middle, ())
        if end in middles and order[middle] < order[end]
    }
    placed = layout.positions(len(order), sorted(forward - shortcuts))
    details = _details(report.old) | _details(report.new)

    def homes(difference: Difference) -> list[int]:
        nodes = difference.old_node, difference.new_node
        return list(dict.fromkeys(home[node] for node in nodes if node in home))

    groups = [
        {
            "status": group.status,
            "column": round(placed[order[index]][0], 2),
            "row": placed[order[index]][1],
            "nodes": [[details[node] for node in nodes] for nodes in group.nodes],
            "weights": [[details[node] for node in nodes] for nodes in group.weights],
        }
        for index, group in enumerate(report.groups)
    ]
    first = [report.run.first_divergence] if report.run and report.run.first_divergence else []
    return {
        "groups": groups,
        "edges": [sorted(side) for side in edges],
        "differences": [
            {"kind": kind or d.kind, "message": d.message, "groups": homes(d), "keys": [*d.changes]}
            for kind, listed in (("", report.model), ("diverges first", first))
            for d in listed
        ],
    }


def _sorted(count: int, edges: _Edges) -> dict[int, int]:
    """Each group's place in an order that follows the edges. Rewiring can make the two disagree."""
    waiting, targets = [0] * count, defaultdict(list)
    for source, target in sorted(edges):
        waiting[target] += 1
        targets[source].append(target)
    ready, order = [n for n in range(count) if not waiting[n]], dict[int, int]()
    remaining = (node for node in range(count) if node not in order)
    while len(order) < count:
        node = heapq.heappop(ready) if ready else next(remaining)
        if node not in order:
            order[node] = len(order)
            for target in targets[node]:
                waiting[target] -= 1
                if not waiting[target]:
                    heapq.heappush(ready, target)
    return order


def _details(model: Model) -> dict[Node, dict[str, Any]]:
    found: dict[Node, dict[str, Any]] = {
        node: {
            "name": node.name,
            "op": shown(node.op),
            "label": shown(node.op),
            "type": " ".join(str(part) for part in (node.dtype, node.shape) if part is not None),
            "inputs": [source.name for source in node.inputs],
            "written": node.attrs,
            "attrs": {},
        }
        for node in model.nodes
    }
    for step in (step for step in model.steps if step.node in found and step.inputs):
        if step.op == KERNEL:
            layer = kernel_shapes.layer_of(step)
            found[step.node]["label"] = " ".join(kernel_shapes.operators(step))
            found[step.node]["attrs"] = {k: str(v) for k, v in layer.attrs.items()} if layer else {}
        else:
            found[step.node]["attrs"] |= {k: attributes.text(v) for k, v in step.attrs.items()}
    return found
