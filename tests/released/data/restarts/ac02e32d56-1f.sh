# rerail restart ac02e32d56-1f
vllm serve m \
  --kv-cache-dtype bfloat16 \
  --no-enable-prefix-caching \
  --enforce-eager \
  --no-async-scheduling
