"""What went wrong with a strategy, as text: an exception would keep its point's arrays alive."""

import traceback
from pathlib import Path

from allocbench.timing.sampling import wait_for_gpus

_OURS = str(Path(__file__).parents[1])


def error_text(error: BaseException, width: int = 200) -> str:
    """Its type and message, and the last line of the user's own code that it passed."""
    frames = traceback.walk_tb(error.__traceback__)
    places = [(frame.f_code.co_filename, line) for frame, line in frames]
    own = [one for one in places if "-packages" not in one[0] and not one[0].startswith(_OURS)]
    traceback.clear_frames(error.__traceback__)  # or a cycle through them keeps the arrays
    place = f" ({Path(own[-1][0]).name}:{own[-1][1]})" if own else ""
    if len(message := " ".join(str(error).split())) > width:
        message = f"{message[:width]}…"
    return f"{type(error).__name__}: {message}".removesuffix(": ") + place


def is_out_of_memory(text: str) -> bool:
    return any(sign in text.lower() for sign in ("memoryerror", "out of memory", "alloc_failed"))


def gpu_fault() -> str:
    """The error that a faulting kernel has left for the rest of the process, or nothing."""
    try:
        wait_for_gpus()
    except RuntimeError as error:
        return str(error)
    return ""
