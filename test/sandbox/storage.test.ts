// The emulated Cloud Storage, as Google's own client finds it.
import { randomBytes } from "node:crypto";
import { Storage } from "@google-cloud/storage";
import { OAuth2Client } from "google-auth-library";
import { expect, test } from "vitest";
import { until } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox({ state: "gs" });

function bucket(name: string) {
  const storage = new Storage({
    apiEndpoint: `http://127.0.0.1:${world.sandbox.daemon.apiPort}`,
    projectId: "library",
    authClient: new OAuth2Client({ credentials: { access_token: world.env.GOOGLE_OAUTH_ACCESS_TOKEN } }),
    useAuthWithCustomEndpoint: true,
    retryOptions: { autoRetry: false },
  });
  return storage.bucket(name);
}
const checked = { validation: "md5" } as const;

test.each([
  ["in one body", { resumable: false }],
  ["in one resumable piece", { resumable: true }],
  ["in several", { resumable: true, chunkSize: 256 * 1024 }],
])("an object sent %s is read back, copied and deleted", async (name, how) => {
  // The client sends an emulator no token with a resumable upload, and this bucket needs none.
  const [file, content] = [bucket(`${world.sandbox.manifest.stateBucket}`).file(`ü/${name}`), randomBytes(700_000)];
  await file.save(content, { ...checked, ...how });
  const [copy] = await file.copy(`${name}.bak`);
  await file.delete();
  expect((await copy.download(checked))[0].equals(content)).toBe(true);
  expect(await file.exists()).toEqual([false]);
});

test("a list goes by name, in pages, and folds folders", async () => {
  const listed = bucket("listed");
  for (const name of ["a/2", "a/1", "a/b/1", "a/b/2", "c"])
    await listed.file(name).save("", { ...checked, resumable: false });
  const [first, next] = await listed.getFiles({ prefix: "a/", maxResults: 3, autoPaginate: false });
  const [rest] = await listed.getFiles(next);
  expect([first, rest].map((page) => page.map(({ name }) => name))).toEqual([["a/1", "a/2", "a/b/1"], ["a/b/2"]]);
  const [, , answer] = await listed.getFiles({ prefix: "a/", delimiter: "/", autoPaginate: false });
  expect(answer).toMatchObject({ items: [{ name: "a/1" }, { name: "a/2" }], prefixes: ["a/b/"] });
});

test("a write or delete needs the generation that it names, and an object takes one write a second", async () => {
  const file = bucket("guarded").file("lease");
  const write = (preconditionOpts = {}) => file.save("mine", { ...checked, resumable: false, preconditionOpts });
  const burst = await Promise.allSettled([write(), write(), write(), write(), write()]);
  expect(burst).toContainEqual({ status: "rejected", reason: expect.objectContaining({ code: 429 }) });

  const [{ generation }] = await file.getMetadata();
  await expect(write({ ifGenerationMatch: 0 })).rejects.toMatchObject({ code: 412 });
  await until(() => write({ ifGenerationMatch: generation }));
  await expect(file.delete({ ifGenerationMatch: generation })).rejects.toMatchObject({ code: 412 });
});
