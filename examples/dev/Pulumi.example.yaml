# One slice that is kept for development, and set up again whenever it is replaced. To work on it:
#   tpu-fleet ssh-config > ~/.ssh/tpu-fleet    # once, and begin ~/.ssh/config with: Include tpu-fleet
#   ssh dev-1                                  # or rsync, or pick dev-1 in your editor's remote mode
# Its disk does not outlive a preemption, so push your work. It bills until you run tpu-fleet down.
config:
  gcp:project: my-project

  tpu-fleet:quota:
    dev: { acceleratorType: v6e-1, zone: europe-west4-a, capacity: spot }

  tpu-fleet:deployments:
    tools:
      roles:
        python:
          # After logging in: . .venv/bin/activate
          setup: python3 -m venv .venv && .venv/bin/pip install --quiet "jax[tpu]" ipython
          # It leaves the chips to you. A role that never ends is one that every replacement gets.
          command: sleep infinity
