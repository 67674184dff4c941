<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">
<nvidia_smi_log>
  <driver_version>570.10.01</driver_version>
  <cuda_version>12.8</cuda_version>
  <attached_gpus>3</attached_gpus>
  <gpu id="00000000:17:00.0">
    <product_name>Busy card</product_name>
    <product_architecture>Hopper</product_architecture>
    <mig_mode><current_mig>Disabled</current_mig><pending_mig>Enabled</pending_mig></mig_mode>
    <uuid>GPU-00000000-0000-0000-0000-00000000000a</uuid>
    <minor_number>2</minor_number>
    <bar1_memory_usage><total>131072 MiB</total><used>3 MiB</used></bar1_memory_usage>
    <fb_memory_usage>
      <total>81000 MiB</total><reserved>500 MiB</reserved><used>70300 MiB</used><free>10200 MiB</free>
    </fb_memory_usage>
    <processes>
      <process_info>
        <pid>4100</pid><type>C</type><process_name>sglang::scheduler</process_name><used_memory>70000 MiB</used_memory>
      </process_info>
      <process_info>
        <pid>900</pid><type>G</type><process_name>/usr/lib/xorg/Xorg</process_name><used_memory>N/A</used_memory>
      </process_info>
    </processes>
  </gpu>
  <gpu id="00000000:31:00.0">
    <product_name>Partitioned card</product_name>
    <product_architecture>Ampere</product_architecture>
    <mig_mode><current_mig>Enabled</current_mig><pending_mig>Enabled</pending_mig></mig_mode>
    <mig_devices>
      <mig_device>
        <index>0</index>
        <fb_memory_usage><total>10000 MiB</total><reserved>0 MiB</reserved><used>10 MiB</used></fb_memory_usage>
      </mig_device>
    </mig_devices>
    <uuid>GPU-00000000-0000-0000-0000-00000000000b</uuid>
    <minor_number>0</minor_number>
    <fb_memory_usage><total>40000 MiB</total><used>40 MiB</used><free>39960 MiB</free></fb_memory_usage>
    <processes>
    </processes>
  </gpu>
  <gpu id="0000000F:01:00.0">
    <product_name>Card with unified memory</product_name>
    <mig_mode><current_mig>N/A</current_mig><pending_mig>N/A</pending_mig></mig_mode>
    <uuid>GPU-00000000-0000-0000-0000-00000000000c</uuid>
    <minor_number>1</minor_number>
    <fb_memory_usage><total>N/A</total><reserved>N/A</reserved><used>N/A</used><free>N/A</free></fb_memory_usage>
    <processes>N/A</processes>
  </gpu>
</nvidia_smi_log>
