"""What clients will notice, and what was in the old server's command that no launch of ours can stand in for."""

from .._records.survey import Survey
from .builder import LaunchBuilder

_NEEDS_A_PERSON = {
    "--disaggregation-mode": "is one half of a prefill and decode pair",
    "--is-embedding": "serves embeddings, which a drafter cannot speed up",
    "--ssl-keyfile-password": "has an encrypted TLS key, which vLLM cannot open",
}


def note_differences(builder: LaunchBuilder, found: Survey) -> None:
    options, findings = builder.options, builder.findings
    from_sglang = found.old is not None and found.old.engine == "sglang"
    findings.warnings += [f"The old server's {flag} is not carried over: {why}." for flag, why in found.dropped.items()]
    findings.warnings += found.warnings
    for flag in sorted(_NEEDS_A_PERSON.keys() & found.dropped.keys()):
        findings.problems.append(
            f"The old server {_NEEDS_A_PERSON[flag]} ({flag}). Stop it yourself, and deploy as on a fresh host."
        )
    if from_sglang and options.get("reasoning-parser"):
        findings.warnings.append("Clients will get `reasoning` where SGLang sent `reasoning_content`.")
    if from_sglang and options.get("api-key"):
        findings.warnings.append(
            "vLLM's API key guards /v1 but leaves other routes open, and /invocations generates text without it. "
            "Keep the port from untrusted networks, or put a proxy in front."
        )
    if options.get("lora-modules"):
        findings.warnings.append("LoRA with DFlash is untried. Clients must name an adapter alone, as the model.")
    if str(options.get("kv-cache-dtype")).startswith("fp8"):
        findings.warnings.append(
            "On some GPUs and releases vLLM cannot run a drafter with an fp8 KV cache. "
            "To do without, set kv-cache-dtype: auto in dflash_vllm_args."
        )
