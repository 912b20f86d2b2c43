"""python -m bench [PART…]: writes build/bench.json and, after all parts, the docs' chart."""

import asyncio
import json
import sys
from pathlib import Path

from bench import counts, scale, speed
from bench.chart import TARGETS, chart, meets
from bench.commands import commands
from bench.growth import growth
from bench.hostile_text import hostile_text
from bench.import_scale import import_scale
from refund_ops.testing.installation import throwaway_stack

ROOT = Path(__file__).parents[1]
PARTS = [speed.against_bare, speed.history, speed.parallel, speed.help_time, scale.burst]
PARTS += [speed.encrypted, counts.usual_counts, counts.refund_counts, counts.exchange_counts]
PARTS += [import_scale, commands, growth]
PARTS += [scale.waiting, scale.ledger_growth, scale.scale_out, scale.rate_limit, hostile_text]


def main(names):
    parts = {part.__name__: part for part in PARTS}
    if set(names) - parts.keys():
        sys.exit(f"The parts are: {', '.join(parts)}")
    figures = {}
    for name in names or parts:
        print(f"{name}…", flush=True)
        with throwaway_stack() as stack:  # so that no part inherits another's load
            measured = asyncio.run(parts[name](stack.servers()))
        measured = json.loads(json.dumps(measured), parse_float=lambda text: round(float(text), 3))
        for key, value in measured.items():
            verdict = ("met" if meets(key, value) else "MISSED") if key in TARGETS else ""
            print(f"  {key}: {value} {verdict}", flush=True)
        figures |= measured
    (ROOT / "build").mkdir(exist_ok=True)
    (ROOT / "build" / "bench.json").write_text(json.dumps(figures, indent=2) + "\n")
    if not names:
        (ROOT / "docs" / "images" / "bench.svg").write_text(chart(figures))
    return not all(meets(key, figures[key]) for key in TARGETS.keys() & figures.keys())


sys.exit(main(sys.argv[1:]))
