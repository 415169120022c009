// A host whose image lacks Docker and pip. Its sudo installs nothing on this machine: it only notes what was asked for.
import { readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { localHost, spec } from "./local-host.ts";

const installs = `
case $* in
  *install*docker.io) printf '#!/bin/sh\\n' >"$HOME/bin/docker"; chmod +x "$HOME/bin/docker" ;;
  *install*python3-pip*) : >"$HOME/has-pip" ;;
esac
case $* in *install*) echo "$*" | sed 's/.*--yes //' >>"$HOME/installed" ;; esac`;

async function bareHost(sudo = installs) {
  const host = await localHost();
  const bin = join(host.env.HOME, "bin");
  writeFileSync(join(bin, "sudo"), `#!/bin/sh\n${sudo}\n`);
  for (const name of readdirSync("/usr/bin").filter((each) => !/^(docker|python3|apt-get|sudo)$/.test(each)))
    symlinkSync(join("/usr/bin", name), join(bin, name));
  writeFileSync(join(bin, "python3"), '#!/bin/sh\ntest -e "$HOME/has-pip"\n', { mode: 0o755 });
  writeFileSync(join(bin, "apt-get"), "#!/bin/sh\nexit 1\n", { mode: 0o755 });
  writeFileSync(join(host.env.HOME, "installed"), "");
  host.env.PATH = bin;
  return { ...host, installed: () => readFileSync(join(host.env.HOME, "installed"), "utf8") };
}

test("pip is installed once, before a setup that names it, and for no other", async () => {
  const host = await bareHost();
  await host.ok(host.initCall([spec({ command: "./pipeline", setup: "true" })]));
  expect(host.installed()).toBe("");
  for (const hash of ["h2", "h3"])
    await host.ok(host.initCall([spec({ hash, setup: `test -e ~/has-pip # pip install ${hash}` })]));
  expect(host.installed()).toBe("python3-pip python3-venv\n");
});

test("Docker is installed for a role with an image", async () => {
  const host = await bareHost();
  await host.run(host.initCall([spec({ image: "busybox", command: "pip list" })]));
  expect(host.installed()).toBe("docker.io\n");
});

test("without root, a missing Docker is named, and a missing pip is left to the setup", async () => {
  const host = await bareHost("exit 1");
  await host.ok(host.initCall([spec({ setup: "echo uv pip install" })]));
  const { code, stderr } = await host.run(host.initCall([spec({ hash: "h2", image: "busybox" })]));
  expect([code, stderr]).toEqual([1, expect.stringMatching(/Docker is not installed.*sudo without a password/)]);
});
