// Where Pulumi keeps its state.
import { homedir, hostname } from "node:os";
import { resolve } from "node:path";
import { z } from "zod";
import { outputOf, spawnPulumi } from "./spawn.ts";

/** Asking takes a run of pulumi. */
let loggedIn: Promise<string> | undefined;

async function loggedInUrl(): Promise<string> {
  const args = ["whoami", "--json"];
  return z.object({ url: z.string() }).parse(JSON.parse(outputOf(args, await spawnPulumi(args)))).url;
}

export async function findBackend(given = process.env.PULUMI_BACKEND_URL): Promise<{ scheme: string; place: string }> {
  loggedIn ??= given ? undefined : loggedInUrl();
  const url = given || (await loggedIn) || "";
  const [, scheme = "", place = ""] = /^(\w+):\/\/([^?]*)/.exec(url) ?? [];
  return { scheme, place: scheme === "file" ? resolve(place.replace(/^~/, homedir())) : place.replace(/\/+$/, "") };
}

/** The same for everyone who shares the state, and for no one else. */
export async function backendIdentity(): Promise<string> {
  const { scheme, place } = await findBackend();
  // Pulumi Cloud's URL names the user, and its stacks are told apart by their organization.
  return scheme.startsWith("http") ? "service" : `${scheme}://${scheme === "file" ? hostname() : ""}${place}`;
}
