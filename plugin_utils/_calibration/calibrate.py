"""A whole calibration, step by step."""

from __future__ import annotations

import contextlib
import resource
from dataclasses import asdict, replace
from pathlib import Path

from .candidates import Space, spare_ids
from .drafter import Settings
from .job import Clock, Job, Json, OutOfTime, Refusal
from .loading import LoadedDrafter, checkpoint_of
from .recording import Recording
from .room import choose_room
from .scoring import Scorer
from .search import LEAST_FIT, Search
from .target import Target
from .texts import from_reply, generate, prompt_tokens
from .verdicts import verdicts


def calibrate(job: Job, clock: Clock) -> Json:
    clock.report("Opening the target", 0, 1)
    target = Target(Path(job.target))
    prompts = [prompt_tokens(target, prompt) for prompt in job.prompts]
    texts = None
    if job.replies is not None:
        texts = [from_reply(target, *each) for each in zip(prompts, job.replies, strict=True)]
        prompts = [text.tokens[: text.answer_start] for text in texts]
    lengths = [len(prompt) + job.answer_tokens for prompt in prompts]
    room = choose_room(job, target, sum(checkpoint_of(job).sizes.values()), lengths)
    recording = Recording(job, target, prompts)
    if not recording.exists:
        recording.make_room(target, sum(lengths))
        try:
            with target.loaded(room.device, room.holds_whole_target):
                recording.make(target, texts or generate(target, prompts, job.answer_tokens, clock), clock)
        except OutOfTime as step:
            instead = ", or take the answers from a running server" if job.replies is None else ""
            raise Refusal(f"{step} takes longer than the time budget. Raise that, use fewer tokens{instead}.") from None

    scorer = Scorer(LoadedDrafter(job, target, room.device), recording, job.max_tokens)
    result = _measure(job, target, scorer, clock)
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    return {**result, "device": room.device, "peak_mib": peak_mib}


def _measure(job: Job, target: Target, scorer: Scorer, clock: Clock) -> Json:
    start, uncertain, drafter = Settings.of(job.config), set(job.uncertain), scorer.drafter
    mask_ids = spare_ids(target.tokenizer, drafter.embeddings) if "mask_token_id" in uncertain else []
    if mask_ids and drafter.stated_mask_id is not None:
        start, mask_ids = replace(start, mask_token_id=drafter.stated_mask_id), []
    space = Space(start, uncertain, scorer.recording.layers, mask_ids, scorer.longest, job.must_slide)
    seen, unseen = scorer.halves()
    search, findings, finished = Search(scorer, space, seen, clock), {}, False
    with contextlib.suppress(OutOfTime):
        search.run()
        findings, finished = verdicts(search, space, scorer, unseen), True

    drafts, hidden = scorer.drafts(search.best, clock), set(unseen.anchors)
    overall = [accepted for _, accepted in drafts]
    held_out = [accepted for anchor, accepted in drafts if anchor in hidden] or overall
    return {
        "values": {name: value for name, value in asdict(search.best).items() if name in uncertain},
        "findings": findings,
        "finished": finished,
        "fits": 1 + sum(held_out) / len(held_out) >= LEAST_FIT,
        "acceptance_length": 1 + sum(overall) / len(overall),
        "held_out_acceptance_length": 1 + sum(held_out) / len(held_out),
    }
