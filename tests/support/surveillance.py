"""A site with a failure mode and a checklist, and a simulated photo."""

from io import BytesIO

import numpy as np
from PIL import Image

SITE = """
name = "Lac Noir"
timezone = "Europe/Paris"

[channels.weir]
role = "point"
unit = "l/s"
interval = "7d"
limits = { watch_low = 1, watch_high = 10, high = 20 }

[channels.PZ1]
role = "point"
danger = "up"
limits = { watch_low = 1, watch_high = 10 }

[channels.total]
role = "point"
formula = "2 * weir"
limits = { watch_high = 20 }

[channels.crest]
role = "point"

[inspection_items.toe]
description = "Wet areas, boils or turbid water"
interval = "7d"

[inspection_items.spillway]

[failure_modes.internal-erosion]
channels = ["weir", "PZ1", "total"]
directions = { weir = "up" }
inspection_items = ["toe"]
actions = { watch = "Read daily.", alarm = "Call the chief engineer.", emergency = "Lower the reservoir." }
"""
ROUTES = """route = "geotechnics"

[[alerts.routes]]
name = "duty"
to = ["json://127.0.0.1:9"]
level = "alarm"

[[alerts.routes]]
name = "geotechnics"
to = ["json://127.0.0.1:9/geotechnics"]
kinds = ["model"]
"""


def simulate_photo(width=400, height=300, seed=0):
    """Return a JPEG of coarse noise, whose metadata has a camera's name and says that it is rotated by 90 degrees."""
    pixels = np.random.default_rng(seed).integers(0, 256, (height // 4, width // 4, 3), np.uint8)
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010F: "secret camera"})
    Image.fromarray(pixels).resize((width, height)).save(output := BytesIO(), "JPEG", quality=92, exif=exif)
    return output.getvalue()
