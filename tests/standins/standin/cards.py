"""Simulated GPUs: a folder with gpus.json, and one file for each worker that has claimed memory.

A claim counts while its file is locked. The kernel lifts the lock as the worker dies, so neither a
zombie nor a reused process id holds memory.
"""

import fcntl
import json
import os
import struct
from pathlib import Path

from . import faults

FOLDER = Path(os.environ.get("CUDA_STANDIN_DIR") or "/run/standin-gpus")
SHARE_OF_FREE_MEMORY = 0.9
UNIFIED_CLAIM_MIB = 60000
_LOCK = struct.Struct("hhqqi")


def machine():
    """Return the content of gpus.json, or None on a host without GPUs."""
    path = FOLDER / "gpus.json"
    return json.loads(path.read_text()) if path.exists() else None


def claims_on(card):
    claims = (_read_if_held(path) for path in sorted(FOLDER.glob("*.claim")))
    return [
        {"pid": claim["pid"], "name": claim["name"], "mib": claim["mib"][card["uuid"]]}
        for claim in claims
        if claim and card["uuid"] in claim["mib"]
    ]


def used_mib(card):
    return card["used_mib"] + sum(claim["mib"] for claim in claims_on(card))


def claim(name, count):
    """Take STANDIN_MIB, or most of what is free, on the first visible cards, for as long as this process lives."""
    if machine() is None:
        return
    cards = machine()["cards"]
    chosen = cards if faults.active("take-every-gpu") else _visible(cards)[:count]
    mib = {card["uuid"]: int(os.environ.get("STANDIN_MIB") or _appetite(card)) for card in chosen}
    draft = FOLDER / f"{os.urandom(8).hex()}.draft"
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT)  # Never closed: that would lift the lock.
    os.fchmod(descriptor, 0o644)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    fcntl.lockf(descriptor, fcntl.LOCK_EX)
    os.write(descriptor, json.dumps({"pid": os.getpid(), "name": name, "mib": mib}).encode())
    draft.rename(draft.with_suffix(".claim"))


def _appetite(card):
    if card["total_mib"] is None:
        return UNIFIED_CLAIM_MIB
    return int((card["total_mib"] - used_mib(card)) * SHARE_OF_FREE_MEMORY)


def _visible(cards):
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is None:
        return cards
    known = {name: card for index, card in enumerate(cards) for name in (str(index), card["uuid"])}
    return [known[name] for name in chosen.replace(" ", "").split(",") if name in known]


def _read_if_held(path):
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            claim = json.load(file)
            # The driver shows the host a container's process by the host's id for it, and so does this lock.
            holder = _LOCK.unpack(fcntl.fcntl(file, fcntl.F_GETLK, _LOCK.pack(fcntl.F_RDLCK, 0, 0, 0, 0)))[-1]
            return {**claim, "pid": holder or claim["pid"]}
    return None
