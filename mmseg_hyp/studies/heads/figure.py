"""The study's figure: each head against the Euclidean one, on the two deciding scores."""

import math
from dataclasses import replace
from typing import Any

from mmseg_hyp.reporting.figures import COLOURS, escape_label, new_figure
from mmseg_hyp.studies.heads.claims import GOALS, Claim
from mmseg_hyp.studies.heads.design import HEADS
from mmseg_hyp.studies.heads.outcome import BASELINE, Outcome

_AXES = (
    "Level 1 mIoU minus the Euclidean head's,\nin points (right is better)",
    "Level 1 cwECE_top1 minus the Euclidean\nhead's, in % of it (left is better)",
)
_MARKERS = 'osD^vP*'


def draw_differences(outcome: Outcome) -> Any:
    """Draw the differences with their 95% intervals, and the paper's lead on WildDash."""
    models = [
        (backbone, head)
        for backbone, head in outcome.models()
        if head != BASELINE and not HEADS[head].shuffles_tree
    ]
    domains = outcome.domains('own', 'shift')
    figure = new_figure(9.5, 1.3 + 0.17 * len(domains) * max(len(models), 2))
    plots = figure.subplots(1, len(GOALS), sharey=True)
    for plot, goal, label in zip(plots, GOALS, _AXES, strict=True):
        _draw_goal(plot, replace(goal, roles=('own', 'shift')), outcome, models)
        plot.set_xlabel(label)
    labels = [
        escape_label(f'{outcome.design.backbones[backbone].label}: {HEADS[head].label}')
        for backbone, head in models
    ]
    plots[0].set_yticks(range(len(models)), labels)
    plots[0].set_ylim(max(len(models), 1) - 0.5, -0.5)
    handles, names = plots[0].get_legend_handles_labels()
    entries = dict(zip(names, handles, strict=True))
    figure.legend(entries.values(), entries, loc='outside upper center', ncols=4, frameon=False)
    return figure


def _draw_goal(plot: Any, goal: Claim, outcome: Outcome, models: list[tuple[str, str]]) -> None:
    domains = outcome.domains(*goal.roles)
    for row, model in enumerate(models):
        if row % 2:
            plot.axhspan(row - 0.5, row + 0.5, color='0.95', linewidth=0)
        for domain, (value, low, high) in goal.differences(outcome, *model).items():
            number = domains.index(domain)
            height = row + 0.75 * ((number + 0.5) / len(domains) - 0.5)
            colour = COLOURS[number % len(COLOURS)]
            if math.isfinite(low):
                plot.plot([low, high], [height, height], color=colour)
            marker = _MARKERS[number % len(_MARKERS)]
            plot.plot(value, height, marker, color=colour, markersize=4.5, label=domain)
    plot.axvline(0, color='0.2', linewidth=0.8)
    plot.axvline(goal.effect, color='0.4', linestyle='--', label="the paper's lead on WildDash")
    plot.spines[['top', 'right', 'left']].set_visible(False)
    plot.tick_params(left=False)
