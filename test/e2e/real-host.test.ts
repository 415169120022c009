// The sandbox plays the cloud, and a machine with real OpenSSH and Docker takes the place of its one host.
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { Project, until, zone } from "../support/project.ts";
import { canRunRealHost, IMAGE, REGISTRY, REGISTRY_LOGIN, type RealHost, startRealHost } from "../support/real-host.ts";
import { standInFor } from "../support/real-node.ts";
import { useSandbox } from "../support/sandbox.ts";

describe.runIf(canRunRealHost())("an image from a registry that wants a password", () => {
  const world = useSandbox();
  let machine: RealHost;
  let project: Project;
  let becomeNextNode: () => Promise<string>;

  function useImage(image: string) {
    const command = 'trap exit TERM; echo "$FLEET_RUN_ID on $FLEET_HOST"; sleep 86400 & wait';
    project.configure({ deployments: { lab: { roles: { train: { image, command, privileged: false } } } } });
  }

  /** The id of the only container, once it is running the job. */
  const container = () =>
    until(async () => {
      const listed = await machine.asRoot("docker ps -a --format '{{.ID}} {{.State}}'");
      const [id] = listed.split(" ");
      expect(listed).toBe(`${id} running\n`);
      expect(await machine.asRoot(`docker logs ${id}`)).toBe("test-lab-train-0-1 on vm-1\n");
      return id;
    });

  beforeAll(async () => {
    machine = await startRealHost({ user: "alice" });
    becomeNextNode = await standInFor("vm-1", world, machine);
    project = await Project.create(world, {
      quota: { vm: { acceleratorType: "v3-8", zone, capacity: "spot" } },
      ssh: { user: machine.user },
      registries: { renamed: { user: REGISTRY_LOGIN.user } },
    });
    useImage(IMAGE);
    // Pulumi takes no colon in a path, so a registry with a port gets its name afterwards.
    const path = "tpu-fleet:registries.renamed.password";
    await project.must("pulumi", "config", "set", "--secret", "--path", path, REGISTRY_LOGIN.password);
    await project.must("sed", "-i", `s/renamed:/"${REGISTRY}":/`, "Pulumi.test.yaml");
  });
  afterAll(() => machine?.stop());

  test("is pulled and run by pulumi up", async () => {
    const [{ output }] = await Promise.all([project.up(), becomeNextNode()]);
    await container();
    expect(output).not.toContain(REGISTRY_LOGIN.password);
  });

  test("is where run --in-job runs", async () => {
    const script = "echo $FLEET_ROLE; ls -d /run/tpu-fleet";
    const { stdout } = await project.must("tpu-fleet", "run", "vm-1", "--in-job", "--", script);
    expect(stdout).toBe("vm-1 | train\nvm-1 | /run/tpu-fleet\n");
  });

  test("runs on when its tag moves, and runs the same build on a new, empty machine after a preemption", async () => {
    const before = await container();
    const imageOf = (id: string) => machine.asRoot(`docker inspect --format '{{.Image}}' ${id}`);
    const build = await imageOf(before);
    await machine.asRoot(
      `tar -cC /run/image . | docker import --change 'ENV BUILD=2' - ${IMAGE}; docker push ${IMAGE}`,
    );
    expect((await project.up()).output).toContain(`the tag of ${IMAGE} has moved`);
    expect(await container()).toBe(before);

    await world.sandbox.fault("preempt", "vm-1");
    await machine.replace();
    expect(await machine.asRoot("docker images -q")).toBe("");
    await Promise.all([project.must("tpu-fleet", "watch", "--once"), becomeNextNode()]);
    expect(await container()).not.toBe(before);
    expect(await imageOf(await container())).toBe(build);
  });

  test("runs on through a wrong tag, and through its correction", async () => {
    const [before, nodes] = [await container(), await project.nodeIds()];
    useImage(`${REGISTRY}/lab/box:typo`);
    const { code, output } = await project.tryUp();
    expect(code).not.toBe(0);
    expect(output).toMatch(/cannot pull \S+:typo.*not found/);
    expect(output).not.toContain(REGISTRY_LOGIN.password);
    expect(await container()).toBe(before);

    useImage(IMAGE);
    await project.up();
    expect(await container()).toBe(before);
    expect(await project.nodeIds()).toEqual(nodes);
  });
});
