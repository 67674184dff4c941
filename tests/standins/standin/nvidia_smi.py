"""`nvidia-smi -q -x` for the simulated GPUs."""

import sys
from xml.etree import ElementTree

from . import cards, holds

PROLOGUE = '<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">'


def main():
    holds.wait_at("nvidia-smi")
    machine = cards.machine()
    if sorted(sys.argv[1:]) != ["-q", "-x"]:
        _fail("This stand-in answers only -q -x.", 2)
    if machine is None:
        _fail("No devices were found", 6)
    if machine["broken"]:
        _fail("Failed to initialize NVML: Driver/library version mismatch", 18)

    log = ElementTree.Element("nvidia_smi_log")
    _fill(log, driver_version="580.65.06", cuda_version="13.0", attached_gpus=len(machine["cards"]))
    for index, card in enumerate(machine["cards"]):
        _describe(log, index, card, machine["hide_pids"])
    ElementTree.indent(log, "\t")
    print(PROLOGUE, ElementTree.tostring(log, encoding="unicode", short_empty_elements=False), sep="\n")


def _describe(log, index, card, hide_pids):
    gpu = ElementTree.SubElement(log, "gpu", id=f"00000000:{index + 1:02X}:00.0")
    _fill(gpu, product_name=card["name"])
    _add(gpu, "mig_mode", current_mig="N/A", pending_mig="N/A")
    _fill(gpu, uuid=card["uuid"], minor_number=index)
    _add(gpu, "fb_memory_usage", **_memory(card))
    # The real output has a second block with the same field names, which a careless parser would read.
    _add(gpu, "bar1_memory_usage", total="256 MiB", used="2 MiB", free="254 MiB")
    _fill(gpu, compute_mode="Default")
    processes = _add(gpu, "processes")
    for claim in [] if hide_pids else cards.claims_on(card):
        process = _add(processes, "process_info", pid=claim["pid"], type="C")
        _fill(process, process_name=claim["name"], used_memory=f"{claim['mib']} MiB")


def _memory(card):
    if card["total_mib"] is None:
        return dict.fromkeys(("total", "reserved", "used", "free"), "N/A")
    total, used = card["total_mib"], cards.used_mib(card)
    figures = {"total": total, "reserved": 0, "used": used, "free": total - used}
    return {name: f"{mib} MiB" for name, mib in figures.items()}


def _add(parent, tag, **fields):
    element = ElementTree.SubElement(parent, tag)
    _fill(element, **fields)
    return element


def _fill(element, **fields):
    for tag, value in fields.items():
        ElementTree.SubElement(element, tag).text = str(value)


def _fail(message, status):
    print(message)  # The real one, too, complains on standard output.
    sys.exit(status)
