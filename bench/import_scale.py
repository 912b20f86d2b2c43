"""Does `import` take time in proportion to its files?  python bench/import_scale.py [ORDERS…]

Each size gets a new local stack, a Shopify export with two line items an order, and a Stripe
export with one charge an order. The real command is timed, from start to exit.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMAND = [sys.executable, str(Path(__file__).parent.parent / "starter.py")]
OUTSIDE = ("REFUND_AGENT_", "TEMPORAL_", "STRIPE_", "RAZORPAY_", "DATABASE_URL")
COLUMNS = 80  # about as wide as the real exports
SHOPIFY = "Name,Email,Financial Status,Currency,Total,Created at,Refunded Amount,Lineitem name"
STRIPE = "id,Created date (UTC),Amount,Amount Refunded,Currency,Status,Description"


def write_exports(folder: Path, orders: int) -> None:
    shopify, stripe = [], []
    for n in range(orders):
        total, refunded = f"{100 + n % 5000}.50", "0.00" if n % 10 else "50.00"
        when = f"2026-09-{1 + n % 28:02} {n % 24:02}:{n % 60:02}:{n % 59:02}"
        shopify.append(f"#{n},c{n}@example.com,paid,INR,{total},{when} +0530,{refunded},Mug")
        shopify.append(f"#{n},c{n}@example.com,,,,{when} +0530,,Tea")
        stripe.append(f"ch_{n},{when},{total},{refunded},inr,Paid,Order #{n}")
    for name, header, rows in (("shopify", SHOPIFY, shopify), ("stripe", STRIPE, stripe)):
        more = range(COLUMNS - header.count(",") - 1)
        lines = [header + "".join(f",Other {n}" for n in more)]
        lines += [row + ",text" * len(more) for row in rows]
        (folder / f"{name}.csv").write_text("\n".join(lines) + "\n")


def measure(orders: int) -> list[float]:
    """Seconds and the command's own CPU seconds, for a first import and for the same again."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)  # under root, Postgres runs as another user
        env = {key: value for key, value in os.environ.items() if not key.startswith(OUTSIDE)}
        env["REFUND_AGENT_HOME"] = str(folder / "home")

        def timed(*args: str) -> list[float]:
            began, cpu = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
            subprocess.run([*COMMAND, *args], env=env, cwd=folder, check=True, stdout=sys.stderr)
            used = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - cpu
            return [time.monotonic() - began, used]

        write_exports(folder, orders)
        try:
            timed("up", "--no-worker")
            return [
                figure for _ in range(2) for figure in timed("import", "shopify.csv", "stripe.csv")
            ]
        finally:
            timed("down")


def main() -> None:
    sizes = [int(size) for size in sys.argv[1:]] or [25_000, 50_000, 100_000]
    results = {orders: measure(orders) for orders in sizes}
    print("orders  seconds  CPU seconds  seconds per 1,000  again, seconds")
    for orders, (seconds, cpu, again, _) in results.items():
        each = 1000 * seconds / orders
        print(f"{orders:6}  {seconds:7.1f}  {cpu:11.1f}  {each:17.2f}  {again:14.1f}")
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(f"Peak memory: {peak // (1024**2 if sys.platform == 'darwin' else 1024)} MB")


if __name__ == "__main__":
    main()
