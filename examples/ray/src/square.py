"""A short task for `ray job submit`. It waits for a host whose chips are free."""

import os
import sys

import ray


@ray.remote(num_cpus=0, resources={"TPU": 4})
def square(number):
    return f"{number} squared is {number**2}, says {os.environ['FLEET_HOST']}"


print(ray.get(square.remote(int(sys.argv[1]))))
