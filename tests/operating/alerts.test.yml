---
# For `promtool test rules`.
rule_files: [../../roles/prometheus/files/dflash.rules.yml]
tests:
  - name: a short outage and other people's targets do not fire
    interval: 1m
    input_series:
      - {series: 'up{host="dead", dflash_instance="default"}', values: 1 0x20}
      - {series: 'up{host="switching", dflash_instance="default"}', values: 1x6 0x3 1x10}
      - {series: 'up{job="other"}', values: 0x20}
    alert_rule_test:
      - eval_time: 10m
        alertname: DFlashServerDown
        exp_alerts:
          - exp_labels: {host: dead, dflash_instance: default, severity: critical}
            exp_annotations: {summary: dead does not answer. Run status.yml and logs.yml.}

  - name: acceptance fires only when it is low over many drafts
    interval: 1m
    input_series:
      - {series: 'vllm:spec_decode_num_drafts_total{host="bad", dflash_instance="default"}', values: 0+1000x30}
      - {series: 'vllm:spec_decode_num_accepted_tokens_total{host="bad", dflash_instance="default"}', values: 0+100x30}
      - {series: 'vllm:spec_decode_num_drafts_total{host="restarted", dflash_instance="default"}', values: 0+1000x15 0+1000x15}
      - {series: 'vllm:spec_decode_num_accepted_tokens_total{host="restarted", dflash_instance="default"}', values: 0+3000x15 0+3000x15}
      - {series: 'vllm:spec_decode_num_drafts_total{host="quiet", dflash_instance="default"}', values: 0+2x30}
      - {series: 'vllm:spec_decode_num_accepted_tokens_total{host="quiet", dflash_instance="default"}', values: 0x30}
      # Speculation was turned off here, which ends both series.
      - {series: 'vllm:spec_decode_num_drafts_total{host="plain", dflash_instance="default"}', values: 0+1000x12 stale}
      - {series: 'vllm:spec_decode_num_accepted_tokens_total{host="plain", dflash_instance="default"}', values: 0+100x12 stale}
    alert_rule_test:
      - eval_time: 25m
        alertname: DFlashAcceptanceCollapsed
        exp_alerts:
          - exp_labels: {host: bad, dflash_instance: default, severity: warning}
            exp_annotations: {summary: bad has an acceptance length of 1.10. Run verify.yml.}

  - name: a cache that stays full fires, and a burst does not
    interval: 1m
    input_series:
      - {series: 'vllm:kv_cache_usage_perc{host="full", dflash_instance="default"}', values: 0.99x8 0.9 0.99x8}
      - {series: 'vllm:kv_cache_usage_perc{host="burst", dflash_instance="default"}', values: 0.3x9 1x3 0.3x5}
    alert_rule_test:
      - eval_time: 12m
        alertname: DFlashKvCacheFull
        exp_alerts:
          - exp_labels: {host: full, dflash_instance: default, severity: warning}
            exp_annotations: {summary: "full has a full KV cache, so requests wait. Add hosts, or lower max-num-seqs."}

  - name: a rank that is down or keeps failing is named, and one that has healed is not
    interval: 1m
    input_series:
      - {series: 'dflash:rank_up{host="a", rank="1", rank_host="b"}', values: 1x5 0x10}
      - {series: 'dflash:rank_up{host="a", rank="2", rank_host="c"}', values: 1x5 0 1x10}
      - {series: 'dflash:rank_failures_total{host="a", rank="2", rank_host="c"}', values: 0x5 1x10}
      - {series: 'dflash:rank_failures_total{host="d", rank="1", rank_host="e"}', values: 0+1x15}
    alert_rule_test:
      - eval_time: 10m
        alertname: DFlashRankDown
        exp_alerts:
          - exp_labels: {host: a, rank: "1", rank_host: b, severity: critical}
            exp_annotations: {summary: "Rank 1 (b) is down, so a cannot serve. Run status.yml."}
      - eval_time: 10m
        alertname: DFlashRankKeepsFailing
        exp_alerts:
          - exp_labels: {host: d, rank: "1", rank_host: e, severity: critical}
            exp_annotations: {summary: Rank 1 (e) keeps failing. Run logs.yml.}
