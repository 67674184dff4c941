---
# Alerts for the targets that playbooks/prometheus.yml writes. They go by its label dflash_instance, so any job name does.
groups:
  - name: dflash
    rules:
      - alert: DFlashServerDown
        expr: up{dflash_instance!=""} == 0
        # A cutover stops the server too. Raise this if yours takes longer to start.
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.host }} does not answer. Run status.yml and logs.yml."

      - alert: DFlashRankDown
        expr: dflash:rank_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Rank {{ $labels.rank }} ({{ $labels.rank_host }}) is down, so {{ $labels.host }} cannot serve. Run status.yml."

      - alert: DFlashRankKeepsFailing
        # The head starts the group again each time, so the alert above would never last.
        expr: increase(dflash:rank_failures_total[30m]) > 2
        labels:
          severity: critical
        annotations:
          summary: "Rank {{ $labels.rank }} ({{ $labels.rank_host }}) keeps failing. Run logs.yml."

      - alert: DFlashAcceptanceCollapsed
        # A few drafts prove nothing, so an idle server never fires.
        expr: |
          1 + sum by (host, dflash_instance) (increase(vllm:spec_decode_num_accepted_tokens_total{dflash_instance!=""}[10m]))
            / (sum by (host, dflash_instance) (increase(vllm:spec_decode_num_drafts_total{dflash_instance!=""}[10m])) >= 200)
          < 1.5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.host }} has an acceptance length of {{ $value | printf "%.2f" }}. Run verify.yml.'

      - alert: DFlashKvCacheFull
        # Despite its name, the gauge runs from 0 to 1. A full cache dips whenever a request ends, hence the average.
        expr: max by (host, dflash_instance) (avg_over_time(vllm:kv_cache_usage_perc{dflash_instance!=""}[5m])) > 0.95
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.host }} has a full KV cache, so requests wait. Add hosts, or lower max-num-seqs."
