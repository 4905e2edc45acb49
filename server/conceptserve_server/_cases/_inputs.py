"""Between an input and its two cells: a few words that give its form, and its bytes.

features                            the row, as a JSON list of pairs
file [FRAME]                        the file
pixels HEIGHT WIDTH CHANNELS DTYPE  the samples
text                                the text in UTF-8
signal                              a line of JSON that describes the files, and then they
graph                               the file
row FORM                            a line with the row, and then the bytes of that form
"""

import io
import json
import math

from conceptserve_runtime._inputs import RawPixels, Recording
from conceptserve_server._queues import SentInput

_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def pack_input(given: SentInput) -> tuple[str, bytes]:
    """Makes the two cells of an input."""
    image, features, frame, text, signal, graph = given
    if features is not None:
        # JSON has no NaN. Both mean that the value is missing.
        pairs = [(n, None if type(v) is float and math.isnan(v) else v) for n, v in features]
        row = _to_json(pairs).encode()
        if image is None and text is None and signal is None and graph is None:
            return "features", row
        form, content = pack_input(given._replace(features=None))
        return f"row {form}", b"\n".join((row, content))
    if text is not None:
        return "text", text.encode()
    if graph is not None:
        return "graph", graph
    if signal is not None:
        sizes = [(name, len(content)) for name, content in signal.files]
        line = _to_json([sizes, signal.rate, signal.channels, signal.unit]).encode()
        return "signal", b"".join((line, b"\n", *(content for _, content in signal.files)))
    if isinstance(image, RawPixels):
        return "pixels {} {} {} {}".format(*image[:4]), image.data
    return "file" if frame is None else f"file {frame}", image or b""


def read_input(form: str, content: bytes) -> SentInput:
    """Reads the two cells of an input."""
    match form.split():
        case ["row", *inner]:
            row, _, rest = content.partition(b"\n")
            features = read_input("features", row).features
            return read_input(" ".join(inner), rest)._replace(features=features)
        case ["text"]:
            return SentInput(text=content.decode())
        case ["graph"]:
            return SentInput(graph=content)
        case ["signal"]:
            sizes, rate, channels, unit = json.loads((stream := io.BytesIO(content)).readline())
            files = tuple((name, stream.read(size)) for name, size in sizes)
            return SentInput(signal=Recording(files, rate, tuple(channels), unit))
        case ["pixels", height, width, channels, dtype]:
            return SentInput(RawPixels(int(height), int(width), int(channels), dtype, content))
        case ["file", *frame]:
            return SentInput(content, frame=int(frame[0]) if frame else None)
    return SentInput(features=list(map(tuple, json.loads(content))))
