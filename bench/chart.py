"""The chart for the docs: each figure as a bar, with its target."""

TARGETS = {
    "usual_model_calls": ("Usual ticket: model calls", "≤", 1),
    "usual_input_chars": ("Usual ticket: characters sent", "≤", 24_000),
    "usual_cached_share": ("Usual ticket: share that can be cached", "≥", 0.9),
    "usual_wait_ratio": ("Usual ticket: wait, against four calls", "≤", 0.34),
    "usual_latency_ratio": ("Usual ticket: latency, against bare", "≤", 0.7),
    "usual_throughput_ratio": ("Usual ticket: runs a second, against bare", "≥", 1.4),
    "usual_cpu_ratio": ("Usual ticket: CPU, against bare", "≤", 1.1),
    "letter_latency_ratio": ("With the model's words: latency, against bare", "≤", 1.1),
    "exchange_deciding_calls": ("Exchange: deciding calls", "≤", 1),
    "refund_model_calls": ("Refund: model calls", "≤", 1),
    "refund_gateway_requests": ("Refund: gateway requests", "≤", 20),
    "refund_statements": ("Refund: SQL statements", "≤", 100),
    "latency_ratio": ("Latency, against a bare workflow", "≤", 1.4),
    "throughput_ratio": ("Runs a second, against a bare workflow", "≥", 0.55),
    "cpu_ratio": ("Worker CPU, against a bare workflow", "≤", 2.8),
    "encrypted_cpu_ratio": ("Worker CPU, with a history key", "≤", 1.1),
    "history_kb_at_40": ("History at 40 model calls, kB", "≤", 400),
    "parallel_ratio": ("Look-ups in one turn, against one a turn", "≤", 0.55),
    "burst_timeouts": ("Timeouts in a burst of 1,000", "≤", 0),
    "waiting_rss_ratio": ("Memory, 2,000 waiting against 200", "≤", 1.3),
    "ledger_growth_ratio": ("Slowdown on a ledger ten times as large", "≤", 1.5),
    "import_cpu_ratio": ("Import CPU, for ten times the orders", "≤", 12),
    "import_memory_ratio": ("Import memory, for ten times the orders", "≤", 2),
    "slowest_command_ratio": ("Slowest command, against the two drivers", "≤", 2.5),
    "worst_growth_ratio": ("Cost at ten times the size, over ten", "≤", 1.2),
    "help_ratio": ("--help, against importing the SDKs", "≤", 0.5),
}
LEFT, TO_TARGET, ROW = 300, 220, 32


def meets(key, value):
    _, sign, target = TARGETS[key]
    return value <= target if sign == "≤" else value >= target


def chart(figures):
    height = ROW * len(TARGETS) + 50
    parts = [f'<rect width="820" height="{height}" fill="#fff"/>']
    for row, (key, (label, sign, target)) in enumerate(TARGETS.items()):
        y, value = 36 + row * ROW, figures[key]
        width = min(360, TO_TARGET * value / (target or 1))
        colour, verdict = ("#2a7f62", "met") if meets(key, value) else ("#c0392b", "missed")
        parts += [
            f'<text x="{LEFT - 12}" y="{y + 15}" text-anchor="end">{label}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{max(width, 2):.0f}" height="20" '
            f'rx="3" fill="{colour}"/>',
            f'<text x="670" y="{y + 15}">{round(value, 2):,g} ({sign} {target}, {verdict})</text>',
        ]
    line = LEFT + TO_TARGET
    parts.append(f'<path d="M{line} 28V{height - 14}" stroke="#222" stroke-dasharray="4 3"/>')
    parts.append(f'<text x="{line}" y="20" text-anchor="middle">target</text>')
    style = 'font-family="sans-serif" font-size="13" fill="#222"'
    body = "\n".join(parts)
    size = f'viewBox="0 0 820 {height}"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>\n{body}\n</svg>\n'
