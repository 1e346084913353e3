"""Runs each benchmark at its default size, one after the other. docs/figures.md says what they measure."""

import subprocess
import sys

SPEED = (
    "teachers",
    "history",
    "data_review",
    "commands",
    "stages",
    "reports",
    "gateway",
    "gateway_live",
    "gateway_history",
    "gateway_soak",
    "views",
    "changes",
    "alerts",
    "hub",
    "inspections",
    "events",
    "catch_up",
)
QUALITY = "accuracy", "simulated", "filling", "trends", "distillation", "left_out", "retraining", "durability"

failed = []
for name in (*SPEED, *QUALITY):
    print(f"\npython -m benchmarks.{name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode:
        failed.append(name)
if failed:
    sys.exit(f"These did not finish: {', '.join(failed)}")
