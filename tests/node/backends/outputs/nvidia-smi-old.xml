<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v10.dtd">
<nvidia_smi_log>
  <driver_version>418.87</driver_version>
  <gpu id="D0D0:04:00.0">
    <product_name>Tesla P100-PCIE-16GB</product_name>
    <uuid>GPU-bbbbbbbb-0000-4000-8000-000000000001</uuid>
    <clocks_throttle_reasons>
      <clocks_throttle_reason_hw_slowdown>Active</clocks_throttle_reason_hw_slowdown>
    </clocks_throttle_reasons>
    <fb_memory_usage><total>16280 MiB</total><used>0 MiB</used></fb_memory_usage>
    <ecc_errors>
      <volatile>
        <single_bit><device_memory>4</device_memory><total>4</total></single_bit>
        <double_bit><device_memory>0</device_memory><total>0</total></double_bit>
      </volatile>
    </ecc_errors>
    <temperature><gpu_temp>31 C</gpu_temp></temperature>
    <power_readings><power_draw>26.10 W</power_draw><power_limit>250.00 W</power_limit></power_readings>
    <processes>
    </processes>
  </gpu>
</nvidia_smi_log>
