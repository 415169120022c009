// The config's zod schema as a JSON Schema for the whole of a stack's file.
// zod's own converter knows nothing of what people may type: a secret, an empty value, or one item for a list.
import { configSchema } from "../../fleet/config/schema.ts";

const secure = { secure: { type: "string", doNotSuggest: true } };
const orEmpty = (pattern: string) => `^$|${pattern}`;

/** In any case, and with or without -, _ and spaces. JSON Schema's patterns take no flags. */
function loosely(choices: string[]) {
  const spell = (choice: string) => [...choice.replace(/[-_]/g, "").toLowerCase()].map(eitherCase).join("[-_ ]*");
  const eitherCase = (letter: string) => (/[a-z]/.test(letter) ? `[${letter}${letter.toUpperCase()}]` : letter);
  return `^[-_ ]*(${choices.map(spell).join("|")})[-_ ]*$`;
}

function scalar({ expected, choices, type = ["string", "number", "boolean"], ...hint }) {
  const pattern = choices ? loosely(choices) : hint.pattern;
  const value = {
    ...hint,
    type: [...type, "null"],
    ...(pattern && { pattern: orEmpty(pattern), patternErrorMessage: `Use ${expected}.` }),
  };
  const offered = choices && !type.includes("boolean") ? [{ enum: choices }] : [];
  return { anyOf: [value, ...offered, { $ref: "#/definitions/secret" }] };
}

/** An empty value stands for an empty map, and `pulumi config set` may write a map as JSON in a string. */
const map = (keys: object) => ({
  type: ["object", "null", "string"],
  pattern: orEmpty("^\\s*\\{"),
  patternErrorMessage: "Use a map.",
  ...keys,
});

function shapeOf(schema) {
  const { def } = schema;
  if (def.type === "custom") return scalar(schema.meta());
  // A choice that is respelt first, as a family is, has more spellings than its list shows.
  const respelt = def.in?.def.type === "transform" && def.out.def.in?.meta()?.choices;
  if (respelt) return scalar({ type: ["string"], examples: respelt });
  if (def.type === "pipe") return shapeOf(def.in.def.type === "transform" ? def.out : def.in);
  if (def.type === "object")
    return map({ properties: { ...keysOf(def.shape), ...secure }, additionalProperties: false });
  if (def.type === "array") {
    const item = shapeOf(def.element);
    return { anyOf: [item, { type: "array", items: item }] };
  }
  if (def.type === "record") {
    const [{ pattern, error }] = def.keyType.def.checks.map((check) => check._zod.def);
    return map({
      properties: secure,
      propertyNames: {
        pattern: `^(secure|<<)$|${pattern.source}`,
        patternErrorMessage: `Not a usable name: ${error()}.`,
      },
      additionalProperties: shapeOf(def.valueType),
    });
  }
  return shapeOf(def.innerType);
}

function keysOf(shape: object) {
  const keys = Object.entries(shape).map(([key, schema]) => {
    const { type, defaultValue } = schema.def;
    const hasDefault = type === "prefault" && typeof defaultValue !== "object";
    // A link to another page of the manual leads nowhere in an editor.
    const text = schema.description.replace(/\[([^\]]+)\]\([^)]+\)/g, "$1");
    const description = hasDefault ? `${text} Default: \`${defaultValue}\`.` : text;
    return [
      key,
      {
        markdownDescription: description,
        description,
        ...(hasDefault && { default: defaultValue }),
        ...shapeOf(schema),
      },
    ];
  });
  return Object.fromEntries(keys);
}

/** No key is required, since Pulumi.yaml or the program may give it. */
export function stackSchema() {
  const ours = Object.entries(keysOf(configSchema.def.out.def.shape)).map(([key, value]) => [
    `tpu-fleet:${key}`,
    value,
  ]);
  return {
    $schema: "http://json-schema.org/draft-07/schema#",
    title: "A tpu-fleet stack",
    ...map({
      properties: {
        config: map({
          properties: { "gcp:project": { description: "The Google Cloud project." }, ...Object.fromEntries(ours) },
          patternProperties: { "^(?!tpu-fleet:)": {} },
          additionalProperties: false,
        }),
      },
      // Pulumi has keys of its own here, and people keep anchors here.
      patternProperties: { "^(?!tpu-fleet:)": {} },
      additionalProperties: false,
    }),
    definitions: { secret: { type: "object", properties: secure, required: ["secure"], additionalProperties: false } },
  };
}
