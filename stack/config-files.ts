// A stack's config as it is typed, which Pulumi does not pass on.
import { existsSync, readFileSync } from "node:fs";
import { extname, join } from "node:path";
import { type Document, isMap, isNode, LineCounter, type Node, parseDocument, type Scalar, visit } from "yaml";
import { isRecord } from "../fleet/collections.ts";
import type { Entry } from "../fleet/config/strays.ts";
import { childOf } from "../fleet/config/tree.ts";

/** Every value in it is text, and aliases and merge keys are resolved. A missing or malformed file is empty. */
export class ConfigFile {
  private readonly lines = new LineCounter();
  private readonly document: Document;
  readonly text: string;
  readonly content: unknown;

  constructor(
    root: string,
    readonly name: string,
  ) {
    const bytes = existsSync(join(root, name)) ? readFileSync(join(root, name)) : Buffer.alloc(0);
    // Pulumi also reads the UTF-16 that PowerShell saves.
    this.text = new TextDecoder(bytes[0] === 0xff ? "utf-16le" : "utf-8").decode(bytes);
    this.document = parseDocument(this.text, { schema: "failsafe", merge: true, lineCounter: this.lines });
    try {
      this.content = this.document.toJS({ maxAliasCount: -1 });
    } catch {
      // Pulumi has better words for it.
    }
  }

  /** The keys under `config:`, and then those beside it. */
  entries(): Entry[] {
    const entriesOf = (map: unknown, node: unknown, isOutside: boolean): Entry[] =>
      Object.entries(isRecord(map) ? map : {}).map(([key, value]) => {
        const written = isMap(node) ? node.get(key, true) : undefined;
        return { key, value, isOutside, hasUse: isNode(written) && hasAnchor(written) };
      });
    return [
      ...entriesOf(childOf(this.content, "config"), this.document.get("config"), false),
      ...entriesOf(this.content, this.document.contents, true).filter(({ key }) => key !== "config"),
    ];
  }

  /** Each value that is written without quotes. */
  unquoted(): { text: string; line: number }[] {
    const found: Scalar[] = [];
    visit(this.document, { Scalar: (place, node) => void (place !== "key" && found.push(node)) });
    return found
      .filter(({ type, tag }) => type === "PLAIN" && !tag)
      .map(({ value, range }) => ({ text: String(value), line: this.lines.linePos(range?.[0] ?? 0).line }));
  }
}

function hasAnchor(node: Node): boolean {
  const anchors: unknown[] = [];
  visit(node, { Value: (_, { anchor }) => void anchors.push(anchor) });
  return anchors.some(Boolean);
}

export interface ConfigFiles {
  readonly project: ConfigFile;
  readonly stack: ConfigFile;
}

export function projectFile(root: string): ConfigFile {
  const names = ["Pulumi.json", "Pulumi.yaml", "Pulumi.yml"];
  return new ConfigFile(root, names.find((name) => existsSync(join(root, name))) ?? "Pulumi.yaml");
}

/** Where Pulumi looks when it is given no --config-file. */
export function configFiles(root: string, stack: string): ConfigFiles {
  const project = projectFile(root);
  const folder = ["stackConfigDir", "config"]
    .map((key) => childOf(project.content, key))
    .find((value) => typeof value === "string");
  return { project, stack: new ConfigFile(root, join(folder ?? "", `Pulumi.${stack}${extname(project.name)}`)) };
}
