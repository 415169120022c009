/** Markup that we wrote. Only `html` makes it, so whatever else reaches a page is escaped. */
class Html {
  constructor(readonly source: string) {}
}

export type { Html };

type Content = Html | string | number | false | undefined | readonly Content[];

export function html(markup: TemplateStringsArray, ...values: readonly Content[]): Html {
  return new Html(String.raw({ raw: markup }, ...values.map(sourceOf)));
}

function sourceOf(content: Content): string {
  if (content instanceof Html) return content.source;
  if (typeof content === "object") return content.map(sourceOf).join("");
  if (content === false || content === undefined) return "";
  return String(content).replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}
