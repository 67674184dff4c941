"""What clients will notice, and what was in the old server's command that no launch of ours can stand in for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from .._core.files import Json
from .._engines import vllm
from .._engines.sglang_api import ANY_GRAMMAR, IGNORED_FIELDS, LOST_ROUTES, REFUSED_FIELDS
from .._records.release import Profile, Release
from .._records.survey import Survey
from .builder import LaunchBuilder

_NEEDS_A_PERSON = {
    "--disaggregation-mode": "is one half of a prefill and decode pair",
    "--is-embedding": "serves embeddings, which a drafter cannot speed up",
    "--ssl-keyfile-password": "has an encrypted TLS key, which vLLM cannot open",
}
_ANY_NAME = "VLLM_SKIP_MODEL_NAME_VALIDATION"
_SURELY_TAKES_ANY_NAME = (0, 26)
_TAKES_MIN_P = (0, 35)


def inherited_from(old: Release) -> Profile:
    """SGLang takes any model name. With adapters that would have the base model answer for `model:adapter`."""
    if old.engine != "sglang" or old.profile.options.get("enable-lora"):
        return old.profile
    return replace(old.profile, env={_ANY_NAME: "1", **old.profile.env})


def note_differences(builder: LaunchBuilder, found: Survey) -> None:
    options, findings = builder.options, builder.findings
    from_sglang = found.old is not None and found.old.engine == "sglang" and not options.get("headless")
    findings.warnings += [f"The old server's {flag} is not carried over: {why}." for flag, why in found.dropped.items()]
    findings.warnings += found.warnings
    for flag in sorted(_NEEDS_A_PERSON.keys() & found.dropped.keys()):
        findings.problems.append(
            f"The old server {_NEEDS_A_PERSON[flag]} ({flag}). Stop it yourself, and deploy as on a fresh host."
        )
    takes_any_name = builder.env.get(_ANY_NAME, "").lower() in ("1", "true")
    if from_sglang and (not takes_any_name or builder.is_older_than(_SURELY_TAKES_ANY_NAME)):
        findings.warnings.append(
            f"SGLang took any model name, and this vLLM {'may' if takes_any_name else 'will'} answer 404 to one that "
            "it does not serve, such as `default`. List your clients' names under served-model-name in "
            "dflash_vllm_args."
        )
    if from_sglang and options.get("reasoning-parser"):
        findings.warnings.append("Clients will get `reasoning` where SGLang sent `reasoning_content`.")
    if from_sglang and options.get("api-key"):
        findings.warnings.append(
            "vLLM's API key guards /v1 but leaves other routes open, and /invocations generates text without it. "
            "Keep the port from untrusted networks, or put a proxy in front."
        )
    if options.get("lora-modules"):
        untried = "LoRA with DFlash is untried. " * builder.speculates
        findings.warnings.append(f"{untried}Clients must name an adapter alone, as the model.")
    if builder.speculates and builder.cache_dtype.startswith("fp8"):
        plain = (builder.dtype or "bfloat16") if builder.target.cache_dtype else "auto"
        findings.warnings.append(
            "On some GPUs and releases vLLM cannot run a drafter with an fp8 KV cache. "
            f"To do without, set kv-cache-dtype: {plain} in dflash_vllm_args."
        )


def lost_tools(old: Release | None, new: Release, target_config: Json) -> list[str]:
    """With no parser SGLang takes `tools` all the same, and answers in text."""
    needs_none = target_config.get("model_type") == "gpt_oss" or new.options.get("tokenizer-mode") == "mistral"
    took_tools = old is not None and (old.engine == "sglang" or _takes_tools(old))
    if not took_tools or needs_none or _takes_tools(new):
        return []
    return [
        "The old server takes requests with `tools`, and vLLM will answer them with 400, unless their tool_choice is "
        "none. If clients send them, set tool-call-parser and enable-auto-tool-choice: true in dflash_vllm_args."
    ]


def _takes_tools(release: Release) -> bool:
    options = release.profile.options if release.adopted else release.options
    return bool(options.get("tool-call-parser") and options.get("enable-auto-tool-choice"))


def lost_to_clients(new: Release, vllm_version: str | None, sglang_uses: Counter[str] | None) -> list[str]:
    """Return warnings. `sglang_uses` is None unless the old server is SGLang."""
    uses, warnings = sglang_uses or Counter(), []

    def listed(names: Sequence[str]) -> str:
        ordered = sorted(names, key=lambda name: -uses[name])
        return ", ".join(f"{name} (IN USE: {uses[name]} seen)" if uses[name] else name for name in ordered)

    if sglang_uses is not None:
        warnings.append(
            f"These routes of SGLang's will answer 404: {listed(LOST_ROUTES)}. "
            "One that is not marked may be in use all the same, since SGLang's metrics and log do not show everything."
        )
        warnings.append(f"vLLM will ignore these request fields, with no error: {listed(IGNORED_FIELDS)}.")
        if uses[ANY_GRAMMAR]:
            warnings[-1] += f" SGLang has counted {uses[ANY_GRAMMAR]} requests with a grammar, which may be such ones."
        warnings[-1] += " Clients get a grammar with `structured_outputs` or `response_format`."
    if vllm.SPECULATION in new.options and (vllm.release_of(vllm_version) or _TAKES_MIN_P) < _TAKES_MIN_P:
        warnings.append(
            f"While it speculates, vLLM {vllm_version} answers 400 to a request with any of these fields: "
            f"{listed(REFUSED_FIELDS)}. vLLM 0.35 takes them."
        )
    return warnings
