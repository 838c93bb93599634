# A custom back end for GPUStack 2.3. Put in the names under which you pushed Containerfile's images.
backend_name: stoic-custom
description: Stoic gives the same answer, bit for bit, under any load and on any number of cards.
health_check_path: /health
# This replaces the images' own, which listens on every interface of the host.
default_entrypoint: /usr/local/bin/stoic serve
default_version: cuda-custom
version_configs:
  cuda-custom:
    image_name: stoic:cuda
    custom_framework: cuda
    run_command: >-
      "{{model_path}}" --served-model-name "{{model_name}}" --host {{worker_ip}} --port {{port}}
      --device cuda --tensor-parallel-size {{gpu_count}}
  cpu-custom:
    image_name: stoic
    custom_framework: cpu
    run_command: >-
      "{{model_path}}" --served-model-name "{{model_name}}" --host {{worker_ip}} --port {{port}}
      --device cpu
common_parameters:
  - --max-model-len
  - --max-num-seqs
  - --gpu-memory-utilization
  - --kv-cache-tokens
  - --quantization
