---
# The cutover made these checks on the host, where a failure restores the old server at once. This shows the figures.
- name: Show what the new server has passed
  when: __dflash_outcome.result | default(none) == 'deployed'
  block:
    - name: Health
      ansible.builtin.debug:
        msg: >-
          Health: /health answers on {{ __dflash_release.address }},
          {{ 'and no server was stopped' if __dflash_outcome.outage_seconds is none
          else '%.1f s after the stop' % __dflash_outcome.outage_seconds }}.

    - name: Early start
      ansible.builtin.debug:
        msg: "Started early: {{ __dflash_outcome.started_early }}."
      when: __dflash_outcome.started_early is defined

    - name: VRAM
      ansible.builtin.debug:
        msg: >-
          VRAM: vLLM took {{ __dflash_outcome.vram_mib }} MiB on its GPUs;
          {{ 'there is no figure for an old server' if __dflash_outcome.vram_mib_before is none
          else 'the old server gave back %d MiB' % __dflash_outcome.vram_mib_before }}.
      # The summary says why there is no figure.
      when: __dflash_outcome.vram_mib is not none

    - name: Speculation
      ansible.builtin.debug:
        msg: >-
          Speculation: acceptance length {{ '%.2f' % __dflash_outcome.acceptance_length }};
          dflash_min_acceptance is {{ __dflash.min_acceptance }}.
      when: __dflash_outcome.acceptance_length is not none

    - name: Load
      ansible.builtin.debug:
        msg: >-
          Load: it ran {{ __dflash_outcome.ran_at_once }} requests at once;
          the gate asks for {{ __dflash_outcome.concurrency }}.
      when: __dflash_outcome.ran_at_once is not none
