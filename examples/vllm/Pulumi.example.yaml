# A vLLM server with OpenAI's API. Written from vLLM's documentation, and never run on a TPU.
# It listens only on its host. To reach it at localhost:8000: tpu-fleet ssh serve/model -L 8000 -N
config:
  gcp:project: my-project

  tpu-fleet:quota:
    server: { acceleratorType: v6e-4, zone: europe-west4-a }

  tpu-fleet:deployments:
    serve:
      roles:
        model:
          image: vllm/vllm-tpu:latest
          dockerArgs: [--shm-size, 150g]
          # For a gated model: pulumi config set --secret --path tpu-fleet:secrets.HF_TOKEN, and secrets: [HF_TOKEN]
          command: vllm serve Qwen/Qwen2-7B --host 127.0.0.1 --port 8000 --tensor-parallel-size 4 --max-model-len 4096
          # A replacement finds the compiled programs there, and starts sooner.
          mounts: { /cache: gs://my-bucket/vllm }
          env: { VLLM_XLA_CACHE_PATH: /cache/xla }
          ready: python3 -c 'import urllib.request; urllib.request.urlopen("http://127.0.0.1:8000/health")'
          # The first start downloads the weights, and compiles.
          readyTimeout: 45m
