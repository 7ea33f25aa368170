"""Run the benchmarks one after another, each in a process of its own."""

import subprocess
import sys

# `scale` and `soak` take 20 minutes or more, so they run only when named.
USUAL = (
    *("capture", "limits", "gateway", "ingest", "imports", "phoenix"),
    *("query", "one_more", "wide", "analysis", "forecast"),
)
for name in sys.argv[1:] or USUAL:
    print(f"# {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
