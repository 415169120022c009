# MaxText pre-training on a spot pod, resuming from its last checkpoint after each preemption.
# Written from MaxText's documentation, and never run on a TPU.
config:
  gcp:project: my-project

  # Its 4 hosts take 4 of the region's external addresses. For a larger pod, see IAP in docs/ssh.md.
  tpu-fleet:quota:
    pod: { acceleratorType: v6e-16, zone: europe-west4-a, capacity: spot, idle: release }

  tpu-fleet:deployments:
    pretrain:
      roles:
        train:
          framework: jax
          # MaxText wants Python 3.12, which the 22.04 image lacks. A job finds its folder's .venv on its PATH.
          setup: |
            python3 -m venv ~/uv && ~/uv/bin/pip install --quiet uv
            PATH=$PATH:~/uv/bin
            test -d .venv || uv venv --python 3.12 --seed
            . .venv/bin/activate
            uv pip install --resolution=lowest "maxtext[tpu]==0.2.5"
            install_tpu_pre_train_extra_deps
          # MaxText resumes the run of the same name, and FLEET_RUN_ID outlasts every replacement.
          command: >-
            python3 -m maxtext.trainers.pre_train.train
            run_name="$FLEET_RUN_ID"
            base_output_directory=gs://my-bucket/maxtext
            model_name=llama3-8b
            dataset_type=synthetic
            per_device_batch_size=1
            steps=10000
            checkpoint_period=250
          # Time to finish a checkpoint when an edit stops it.
          stopGrace: 5m
