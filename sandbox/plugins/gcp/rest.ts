// A stand-in for any resource that is a few REST calls. It is plainer than V2Vm's: it compares inputs with the last
// inputs, so it sees that a resource has gone but not that it has drifted.
import type * as z from "zod";
import { schemaFailures } from "../check.ts";
import { changesBetween, omit, type Properties, pick, unknowns } from "../properties.ts";
import type { Resource, Revision, Step, Stored } from "../resource.ts";
import { allowMissing } from "./api.ts";

export interface RestKind<Inputs> {
  /** Make it strict, so that an input which the stand-in would ignore is refused. */
  readonly inputs: z.ZodType<Inputs>;
  /** The outputs that only the server knows. */
  readonly computed?: readonly string[];
  /** The inputs that `update` can change. Any other replaces the resource. */
  readonly updatable?: readonly string[];
  /** Returns the id. */
  create(inputs: Inputs, step: Step): Promise<string>;
  /** The computed outputs. Undefined, or a 404, if it is gone. */
  read(id: string, known: Properties): Promise<Properties | undefined>;
  /** For an import: the inputs that those outputs stand for. */
  imported?(outputs: Properties): Properties;
  update?(id: string, inputs: Inputs, step: Step): Promise<unknown>;
  remove(id: string, outputs: Properties, step: Step): Promise<unknown>;
}

export function restResource<Inputs>(kind: RestKind<Inputs>): Resource {
  const { computed = [], updatable = [] } = kind;
  const own = (inputs: Properties): Properties => omit(inputs, ["__defaults"]);

  async function readBack(id: string, inputs: Properties): Promise<Stored> {
    return { id, outputs: { ...inputs, ...(await kind.read(id, inputs)) } };
  }

  function diff({ oldInputs, outputs, news }: Revision): ReturnType<Resource["diff"]> {
    const before = oldInputs && Object.keys(oldInputs).length > 0 ? oldInputs : pick(outputs, Object.keys(news));
    const changes = changesBetween(own(before), own(news)).map((change) => ({
      ...change,
      replaces: !updatable.includes(String(change.path[0])),
    }));
    // No name is made up here, so the new one would often collide with the old.
    return { changes, deleteBeforeReplace: changes.some(({ replaces }) => replaces) };
  }

  return {
    check: (_name, _old, news) => ({ inputs: news, failures: schemaFailures(kind.inputs, own(news)) }),
    diff,
    previewCreate: (inputs) => ({ ...unknowns(computed), ...inputs }),
    previewUpdate: ({ outputs, news }) => ({ ...pick(outputs, computed), ...news }),
    create: async (inputs, step) => readBack(await kind.create(kind.inputs.parse(own(inputs)), step), inputs),
    async read({ id, inputs, outputs }) {
      const found = await kind.read(id, outputs).catch(allowMissing);
      const isImport = Object.keys(outputs).length === 0;
      const given = isImport && found ? (kind.imported?.(found) ?? {}) : inputs;
      return found && { id, inputs: given, outputs: { ...given, ...outputs, ...found } };
    },
    async update({ id, news }, step) {
      await kind.update?.(id, kind.inputs.parse(own(news)), step);
      return (await readBack(id, news)).outputs;
    },
    delete: async ({ id, outputs }, step) => void (await kind.remove(id, outputs, step).catch(allowMissing)),
  };
}
