# A TPU Research Cloud grant, used to the last chip. Preview refuses any edit that would go outside it.
config:
  gcp:project: my-project

  # Copy these from the grant's e-mail.
  tpu-fleet:limits:
    expires: "2099-12-31" # its last day, after which the watchdog releases the TPUs
    externalIps: { us-central2: 8, europe-west4: 8, us-central1: 8, us-east1: 8 }
    chips:
      - { family: v4, zone: us-central2-b, capacity: on-demand, chips: 32 }
      - { family: v4, zone: us-central2-b, capacity: spot, chips: 32 }
      - { family: v5e, zone: europe-west4-b, capacity: spot, chips: 64 }
      - { family: v5e, zone: us-central1-a, capacity: spot, chips: 64 }
      - { family: v6e, zone: europe-west4-a, capacity: spot, chips: 64 }
      - { family: v6e, zone: us-east1-d, capacity: spot, chips: 64 }

  # A grant has 8 external addresses a region, and each host would take one. These have none, and are reached through
  # Identity-Aware Proxy, which needs a role, a firewall rule and NAT: see docs/ssh.md.
  tpu-fleet:ssh: { iap: true }

  tpu-fleet:quota:
    # v4 names count cores: a v4-64 has 32 chips. On-demand slices are hard to get back, so no edit may delete this one.
    steady: { acceleratorType: v4-64, zone: us-central2-b, protect: true, externalIps: false }
    v4: { count: 4, acceleratorType: v4-16, zone: us-central2-b, capacity: spot, queued: true, externalIps: false }
    # The first zone fills up to its limit, and the second takes the rest.
    v5e:
      count: 8
      acceleratorType: v5e-16
      zone: [europe-west4-b, us-central1-a]
      capacity: spot
      idle: release
      externalIps: false
    v6e:
      count: 8
      acceleratorType: v6e-16
      zone: [europe-west4-a, us-east1-d]
      capacity: spot
      idle: release
      externalIps: false

  tpu-fleet:deployments:
    research:
      roles:
        pretrain: { pool: steady, framework: jax, command: python3 pretrain.py }
        # Three of four, which leaves a spare.
        evaluate: { pool: v4, count: 3, framework: jax, command: python3 evaluate.py }
        # On v6e where it can be had, or else on v5e. A replica that finishes gives its slice back.
        sweep: { pool: [v6e, v5e], count: 16, framework: jax, command: python3 sweep.py --trial $FLEET_REPLICA }
