<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v13.dtd">
<nvidia_smi_log>
  <driver_version>Deprecated, see "KMD Version" instead</driver_version>
  <kmd_version>610.57.04</kmd_version>
  <cuda_umd_version>13.3</cuda_umd_version>
  <attached_gpus>2</attached_gpus>
  <gpu id="0000D0D0:1A:00.0">
    <product_name>NVIDIA H200</product_name>
    <product_architecture>Hopper</product_architecture>
    <mig_mode><current_mig>Disabled</current_mig><pending_mig>Enabled</pending_mig></mig_mode>
    <mig_devices>None</mig_devices>
    <uuid>GPU-aaaaaaaa-0000-4000-8000-000000000001</uuid>
    <pci><pci_bus_id>0000D0D0:1A:00.0</pci_bus_id></pci>
    <clocks_event_reasons>
      <clocks_event_reason_sw_power_cap>Active</clocks_event_reason_sw_power_cap>
      <clocks_event_reason_hw_slowdown>Not Active</clocks_event_reason_hw_slowdown>
      <clocks_event_reason_sw_thermal_slowdown>Active</clocks_event_reason_sw_thermal_slowdown>
    </clocks_event_reasons>
    <fb_memory_usage><total>143771 MiB</total><reserved>615 MiB</reserved><used>2100 MiB</used></fb_memory_usage>
    <utilization><gpu_util>88 %</gpu_util></utilization>
    <ecc_errors>
      <volatile>
        <sram_correctable>1</sram_correctable>
        <sram_uncorrectable_parity>2</sram_uncorrectable_parity>
        <sram_uncorrectable_secded>0</sram_uncorrectable_secded>
        <dram_correctable>10</dram_correctable>
        <dram_uncorrectable>3</dram_uncorrectable>
      </volatile>
      <aggregate><dram_correctable>900</dram_correctable></aggregate>
    </ecc_errors>
    <remapped_rows>
      <remapped_row_corr>1</remapped_row_corr>
      <remapped_row_unc>2</remapped_row_unc>
      <remapped_row_pending>No</remapped_row_pending>
      <remapped_row_failure>Yes</remapped_row_failure>
    </remapped_rows>
    <temperature><gpu_temp>84 C</gpu_temp><memory_temp>90 C</memory_temp></temperature>
    <gpu_power_readings>
      <average_power_draw>640.72 W</average_power_draw>
      <current_power_limit>650.00 W</current_power_limit>
      <min_power_limit>200.00 W</min_power_limit>
      <max_power_limit>700.00 W</max_power_limit>
    </gpu_power_readings>
    <module_power_readings><current_power_limit>1000.00 W</current_power_limit></module_power_readings>
    <processes>
      <process_info><pid>700</pid><type>G</type><used_memory>20 MiB</used_memory></process_info>
      <process_info><pid>901</pid><type>M+C</type><used_memory>N/A</used_memory></process_info>
      <process_info>
        <pid>900</pid><type>C</type><process_name>train</process_name><used_memory>2048 MiB</used_memory>
      </process_info>
    </processes>
  </gpu>
  <gpu id="0000D0D0:1B:00.0">
    <product_name>NVIDIA H200</product_name>
    <product_architecture>Hopper</product_architecture>
    <mig_mode><current_mig>Enabled</current_mig></mig_mode>
    <mig_devices>
      <mig_device><gpu_instance_id>2</gpu_instance_id><fb_memory_usage><total>71424 MiB</total></fb_memory_usage></mig_device>
      <mig_device><gpu_instance_id>2</gpu_instance_id><fb_memory_usage><total>71424 MiB</total></fb_memory_usage></mig_device>
      <mig_device><gpu_instance_id>9</gpu_instance_id><fb_memory_usage><total>16384 MiB</total></fb_memory_usage></mig_device>
    </mig_devices>
    <uuid>GPU-aaaaaaaa-0000-4000-8000-000000000002</uuid>
    <fb_memory_usage><total>Insufficient Permissions</total></fb_memory_usage>
    <utilization><gpu_util>N/A</gpu_util></utilization>
    <remapped_rows>N/A</remapped_rows>
    <processes>N/A</processes>
  </gpu>
</nvidia_smi_log>
