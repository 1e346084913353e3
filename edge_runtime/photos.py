"""Re-encodes a photo as a bounded JPEG without metadata.

Decoding runs in a subprocess with a memory limit, so the service never imports Pillow or parses an upload itself.
"""

import sys
import threading
from io import BytesIO

from edge_runtime.errors import DamsightError

MAX_UPLOAD_BYTES = 30 * 10**6
MAX_PHOTO_BYTES = 200_000  # as stored
MAX_SIDE_PIXELS = 1600  # resolves a crack of a millimetre from a metre away
JPEG_SIGNATURE = b"\xff\xd8\xff"
_FORMATS = ("JPEG", "PNG", "WEBP")
_MAX_DECODED_PIXELS = 25 * 10**6  # a JPEG is decoded at a reduced scale, so it may have far more
_QUALITY = 70
_TARGET_FRACTION = 0.95  # of `MAX_PHOTO_BYTES`: the aim in shrinking a photo, whose size goes with its area
_MAX_MEMORY_BYTES = 512 * 2**20
_TIMEOUT_SECONDS = 30
_SUBPROCESS_LOCK = threading.Lock()  # one decoder at a time fits a small gateway's memory


class PhotoError(DamsightError):
    """A photo is no readable image, or exceeds a limit."""


def reencode_photo(content: bytes) -> bytes:
    """Return the image `content` upright, as a JPEG within `MAX_SIDE_PIXELS` and `MAX_PHOTO_BYTES`.

    Raises PhotoError unless it is a complete JPEG, PNG or WebP image within the limits.
    """
    import subprocess  # lazy, since `--help` imports this module

    if len(content) > MAX_UPLOAD_BYTES:
        raise PhotoError(f"a photo may have {MAX_UPLOAD_BYTES // 10**6} MB at most")
    try:
        with _SUBPROCESS_LOCK:
            return subprocess.run(
                [sys.executable, "-P", "-m", __name__],
                input=content,
                capture_output=True,
                timeout=_TIMEOUT_SECONDS,
                check=True,
            ).stdout
    except subprocess.TimeoutExpired:
        raise PhotoError(f"the photo could not be decoded within {_TIMEOUT_SECONDS} seconds") from None
    except subprocess.CalledProcessError:
        raise PhotoError(
            f"it is no complete JPEG, PNG or WebP image of up to {_MAX_DECODED_PIXELS // 10**6} megapixels"
        ) from None


def _convert_image(content: bytes) -> bytes:
    from PIL import Image, ImageOps

    Image.MAX_IMAGE_PIXELS = None  # checked below, once the reduced scale is known
    with Image.open(BytesIO(content), formats=_FORMATS) as source:
        source.draft("RGB", (MAX_SIDE_PIXELS * 3 // 4, MAX_SIDE_PIXELS * 3 // 4))
        if source.width * source.height > _MAX_DECODED_PIXELS:
            raise PhotoError(f"too many pixels: size={source.size}")
        source.thumbnail((MAX_SIDE_PIXELS, MAX_SIDE_PIXELS))
        upright = ImageOps.exif_transpose(source).convert("RGBA" if source.has_transparency_data else "RGB")
    image = Image.new("RGB", upright.size, "white")  # a new image has no metadata
    image.paste(upright, mask=upright if upright.mode == "RGBA" else None)
    while True:
        image.save(output := BytesIO(), "JPEG", quality=_QUALITY, optimize=True)
        if output.tell() <= MAX_PHOTO_BYTES:
            return output.getvalue()
        side = int(max(image.size) * (_TARGET_FRACTION * MAX_PHOTO_BYTES / output.tell()) ** 0.5)
        image.thumbnail((side, side))


if __name__ == "__main__":
    import resource  # absent on Windows, where the central commands import this module

    resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    sys.stdout.buffer.write(_convert_image(sys.stdin.buffer.read()))
