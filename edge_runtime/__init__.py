"""The gateway runtime, and the formats and protocols that it shares with the central side."""

import os

# onnxruntime reads this variable once, at its first import. Without it, onnxruntime sends usage telemetry.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
