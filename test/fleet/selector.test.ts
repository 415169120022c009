import { expect, test } from "vitest";
import { parseConfig } from "../../fleet/config/parse.ts";
import { layoutOf } from "../../fleet/layout.ts";
import { refuseAmbiguous, selectHosts } from "../../fleet/selector.ts";
import { foldNames } from "../../fleet/text.ts";

const zone = "europe-west4-a";
const quota = {
  pod: { acceleratorType: "v3-32", zone },
  alpha: { acceleratorType: "v3-8", zone, count: 12, exclude: 11 },
};
const layout = layoutOf(parseConfig({ quota }));
const placed = new Map([
  ["play/a/0", ["alpha-2"]],
  ["play/b/0", ["pod-1-w3"]],
]);
const select = (...selectors: string[]) => foldNames(selectHosts(layout, selectors, placed));

test.each([
  [[], "alpha-1..10, alpha-12, pod-1-w0..3"],
  [["*"], "alpha-1..10, alpha-12, pod-1-w0..3"],
  [["pod"], "pod-1-w0..3"],
  [["pod-1-w2", "alpha-1"], "alpha-1, pod-1-w2"],
  [["pod-1-w1..2"], "pod-1-w1..2"],
  [["alpha-9..12"], "alpha-9..10, alpha-12"],
  [["play"], "alpha-2, pod-1-w3"],
  [["play/b"], "pod-1-w3"],
  [["11-12"], "alpha-12, pod-1-w0"],
  [["-2", "15-"], "alpha-1..2, pod-1-w3"],
  [["3,5"], "alpha-3, alpha-5"],
])("%j selects %s", (selectors, hosts) => expect(select(...selectors)).toBe(hosts));

test.each([
  ["0", /numbered 1 to 15/],
  ["16", /numbered 1 to 15/],
  ["9-3", /write 3-9/],
  ["alpha-9..3", /write alpha-3..9/],
  ["aplha", /did you mean alpha\?/],
  ["alpha-11", /matches no host/],
])("%s is an error that says what would work", (selector, fix) => expect(() => select(selector)).toThrow(fix));

test.each([
  [
    "alpha",
    "a pool and a deployment: for the pool write alpha-1..10,alpha-12; for the deployment write alpha/a,alpha/b",
  ],
  ["pod-1", "a slice or host and a deployment: for the slice or host write 12-15; for the deployment write pod-1/c"],
  ["pod-1..2", "for the slice or host write 12-15; for the deployment write pod-1/c"],
])("%s is refused when it names two things", (selector, words) => {
  expect(() => refuseAmbiguous(selector, layout, ["alpha/a", "alpha/b", "pod-1/c"])).toThrow(words);
});

test.each(["alpha-1..10", "alpha/a", "pod", "pod-1-w0", "12-15", "*"])("%s names one thing", (selector) => {
  expect(() => refuseAmbiguous(selector, layout, ["alpha/a", "pod-1/c"])).not.toThrow();
});
