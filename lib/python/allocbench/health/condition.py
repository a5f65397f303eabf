"""Judges all of a GPU but its speeds: its errors, its clocks, and who else was using it."""

import re

from allocbench._support.text import count, shorten
from allocbench.health.cards import is_mig, ships_with_ecc_off
from allocbench.health.item import Item, Status, noted, unknown
from allocbench.health.reading import Reading
from allocbench.results.facts import SHARED_GPU

POWER_CAP = "power cap"
_FAULT = re.compile("wrong data|the keys are|cudaError")
_NO_FAULT = re.compile("MemoryAllocation|DevicesUnavailable|NoKernelImage|Unsupported|NotSupported")
_NOT_FOR_INSTANCES = "the driver does not tell a MIG instance; check the whole GPU"


def ecc(reading: Reading) -> Item:
    name, mode = "ECC errors", reading.context.get("gpu_ecc")
    uncorrected = reading.number("gpu_ecc_uncorrected")
    fresh = reading.number("gpu_ecc_corrected_during_check")
    if uncorrected:
        figure = f"{uncorrected:,.0f} uncorrected since the driver loaded"
        return Item(
            name, Status.FINDING, figure, "none", "failing memory: reset the GPU and retest"
        )
    if fresh:
        figure = f"{fresh:,.0f} corrected during the check"
        return Item(name, Status.FINDING, figure, "none", "memory that is beginning to fail")
    if mode == "none":
        return Item(name, Status.HEALTHY, "not applicable (no ECC)")
    if mode == "off" and ships_with_ecc_off(reading):
        return noted(name, "not counted", "ECC is off, as this card is shipped")
    if mode == "off":
        return unknown(name, "ECC is turned off, so errors go unseen")
    if uncorrected is None or fresh is None:
        return noted(name, "not counted", _NOT_FOR_INSTANCES) if is_mig(reading) else unknown(name)
    earlier = reading.number("gpu_ecc_corrected")
    figure = f"0 ({earlier:,.0f} corrected earlier)" if earlier else "0"
    return Item(name, Status.HEALTHY, figure, "none")


def remapping(reading: Reading) -> Item:
    name, state = "remapped rows", reading.context.get("gpu_remapping", "")
    rows = reading.number("gpu_remapped_rows")
    causes = {
        "pending": "a memory fault whose repair waits for a reset of the GPU",
        "failed": "memory with no spare rows left: have the GPU replaced",
    }
    if state in causes:
        figure = f"a remapping {state}" + (f", with {rows:,.0f} rows remapped" if rows else "")
        return Item(name, Status.FINDING, figure, f"none {state}", causes[state])
    if state == "settled":
        figure = "none pending" if rows is None else f"{rows:,.0f}"
        return Item(name, Status.HEALTHY, figure, "none pending or failed")
    mode = reading.context.get("gpu_ecc")
    if mode == "none" or (mode == "off" and ships_with_ecc_off(reading)):
        return Item(name, Status.HEALTHY, "not applicable")
    return noted(name, "not counted", _NOT_FOR_INSTANCES) if is_mig(reading) else unknown(name)


def _is_fault(message: str) -> bool:
    """Rows also fail for want of memory or of a file, and on a GPU that another process holds."""
    return bool(_FAULT.search(message)) and not _NO_FAULT.search(message)


def data(reading: Reading) -> Item:
    faults = [row for row, why in reading.failures.items() if _is_fault(why)]
    if failed := faults or list(reading.failures):
        first = f"{shorten(failed[0], 100)}: {shorten(reading.failures[failed[0]], 200)}"
        figure = f"{count(len(failed), 'row')} failed ({first})"
        if not faults:
            return unknown("data", "that need not be the hardware's fault", figure)
        cause = "a fault of the memory, the link or the driver: look for Xid in dmesg"
        return Item("data", Status.FINDING, figure, "every row verified", cause)
    if not reading.figures:
        return unknown("data", "no row ran that could show a fault")
    if reading.context.get("check_incomplete"):
        return unknown("data", "not every row ran")
    return Item("data", Status.HEALTHY, "verified", "every row verified")


def throttling(reading: Reading) -> Item:
    name, stated = "throttling", reading.context.get("gpu_throttle", "")
    causes = set(stated.split(", ")) - {"", "none"}
    if "throttled" in reading.notes:  # a row does not say why, but the driver times each cause
        if reading.number("gpu_heat_throttled_ns_during_check"):
            causes.add("heat")
        elif not causes:
            capped = reading.number("gpu_power_throttled_ns_during_check")
            causes.add(POWER_CAP if capped else "seen under load")
    if causes == {POWER_CAP}:
        note = "the driver kept the GPU within its power limit, as it does under a heavy load"
        return noted(name, POWER_CAP, note)
    if causes:
        cause = "poor cooling or a low power limit: see nvidia-smi -q -d PERFORMANCE"
        return Item(name, Status.FINDING, shorten(", ".join(sorted(causes)), 100), "none", cause)
    seen = stated and reading.figures
    return Item(name, Status.HEALTHY, "none", "none") if seen else unknown(name)


def hides_processes(reading: Reading) -> bool:
    return reading.context.get("pid_namespace") == "own"


def neighbours(reading: Reading, is_slow: bool) -> Item:
    """A process that cannot be seen matters only if something `is_slow`."""
    name, method = "other processes", reading.context.get("gpu_sharing_check", "")
    if is_mig(reading):
        return noted(name, "not counted", "other MIG instances share this GPU's link")
    if SHARED_GPU in reading.notes:
        cause = "a job that is still running, which nvidia-smi lists"
        return Item(name, Status.FINDING, "at least one on this GPU", "none", cause)
    if hides_processes(reading) and reading.figures:
        blind = "a container cannot see the processes outside it"
        return unknown(name, blind) if is_slow else noted(name, "none seen", blind)
    if method.startswith("unknown: "):
        return unknown(name, shorten(method.removeprefix("unknown: "), 200))
    seen = method == "nvml" and reading.figures
    return Item(name, Status.HEALTHY, "none", "none") if seen else unknown(name)


def ending(reading: Reading) -> list[Item]:
    problem = reading.context.get("check_incomplete")
    return [unknown("measurement", shorten(problem, 500))] if problem else []
