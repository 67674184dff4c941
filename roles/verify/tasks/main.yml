---
# The cutover made these checks on the host, where a failure restores the old server at once. This shows the figures.
- name: Show what the new server has passed
  when: __dflash_outcome.result | default(none) == 'deployed'
  block:
    - name: Health
      ansible.builtin.debug:
        msg: >-
          Health: /health answers on {{ __dflash_release.address }}
          {%- if __dflash_outcome.outage_seconds is not none %},
          {{ '%.1f' % __dflash_outcome.outage_seconds }} s after the stop
          {%- endif %}.

    - name: VRAM
      ansible.builtin.debug:
        msg: >-
          VRAM: {% if __dflash_outcome.vram_mib is none %}not checked, since there is no figure from nvidia-smi
          {%- else %}vLLM took {{ __dflash_outcome.vram_mib }} MiB on its GPUs
          {%- endif %}
          {%- if __dflash_outcome.vram_mib_before is not none %}; the old server gave back
          {{ __dflash_outcome.vram_mib_before }} MiB
          {%- endif %}.

    - name: Speculation
      ansible.builtin.debug:
        msg: >-
          Speculation: {% if __dflash_outcome.acceptance_length is none %}the acceptance length could not be measured
          {%- else %}acceptance length {{ '%.2f' % __dflash_outcome.acceptance_length }}
          {%- endif %}; dflash_min_acceptance is {{ __dflash.min_acceptance }}.

    - name: Speed
      ansible.builtin.debug:
        msg: >-
          Speed: {{ '%.1f' % __dflash_outcome.tokens_per_second }} tokens/s
          {%- if __dflash_outcome.tokens_per_second_before is not none %}, against
          {{ '%.1f' % __dflash_outcome.tokens_per_second_before }} before
          {%- endif %}.
      when: __dflash_outcome.tokens_per_second is not none
