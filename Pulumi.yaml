name: tpu-fleet
description: A fleet of Cloud TPU VMs and pods, and the roles that run on it
runtime:
  name: nodejs
  options:
    # tsx starts in a fraction of ts-node's time, and every repair waits for it.
    typescript: false
    nodeargs: --import tsx/esm
main: index.ts
options:
  # A TPU can vanish at any time, so every `pulumi up` first looks at what is there.
  refresh: always
config:
  # With its default of 120s, the provider reports a refusal for quota as a bare timeout, and takes longer to.
  gcp:requestTimeout: { value: 20s }
