import { expect, test } from "vitest";
import { formerSecretsOf, mask, maskBytes, withoutSecrets } from "../../fleet/secrets.ts";
import { desiredOf } from "../simulation/model/world.ts";
import { configOf, vms } from "../watchdog/scene.ts";

const key = String.raw`pa"ss\wörd`;

test.each([
  [`a ${key} b ${key}`, "a [secret] b [secret]"],
  [JSON.stringify({ key, again: key }), '{"key":"[secret]","again":"[secret]"}'],
  ['\x1b[1mkey\x1b[0m pa\x1b[32m"ss\x1b[0m\\wörd\r\nC:\\next', "\x1b[1mkey\x1b[0m [secret]\r\nC:\\next"],
  ["first line, and second line", "[secret], and [secret]"],
  ["abc is too short, and C:\\ is no secret", "abc is too short, and C:\\ is no secret"],
])("%j is masked as %j", (text, masked) => {
  expect(mask(text, [key, "first line\n  second line\n", "abc"])).toBe(masked);
});

test("a log that is not UTF-8 loses only its secrets", () => {
  const between = (text) => Buffer.concat([Buffer.from([0xff, 0, 0xc3]), Buffer.from(text), Buffer.from([0x80])]);
  expect(maskBytes(between(`${key} voilà`), [key, "voilà"])).toEqual(between("[secret] [secret]"));
});

test("a secret stays masked through later edits, and the last 200 are remembered", () => {
  const edited = (before, secrets) => {
    const next = desiredOf({ ...configOf({ quota: { a: vms(1) }, roles: {} }), secrets });
    return { ...next, formerSecrets: formerSecretsOf(next, before) };
  };
  const first = edited(undefined, { A: "first", B: "removed" });
  expect(edited(first, first.config.secrets).formerSecrets).toBeUndefined();
  let desired = edited(edited(first, { A: "second" }), { A: "third" });
  expect(withoutSecrets("first second third removed", desired)).toBe("[secret] [secret] [secret] [secret]");

  desired = edited(desired, Object.fromEntries(Array.from({ length: 199 }, (_, i) => [`K${i}`, `value-${i}`])));
  desired = edited(desired, {});
  expect([desired.formerSecrets.length, desired.formerSecrets.at(-1)]).toEqual([200, "third"]);
});
