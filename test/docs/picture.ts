// Draws docs/demo.png from the demo's own output: npm start | npx tsx test/docs/picture.ts
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { stripVTControlCharacters } from "node:util";
import { packageRoot } from "../../host/package-root.ts";
import { launchBrowser } from "../report/browser.ts";

const output = stripVTControlCharacters(await text(process.stdin)).replaceAll("\r", "");
const [excerpt] = /^\d\. Lose the pod.*?(?=\n\n\d\. Release it)/ms.exec(output) ?? [];
if (!excerpt) throw new Error("The demo did not get as far as releasing its fleet.");

// The demo's own colours, which it leaves out in a pipe.
const html = excerpt
  .replaceAll("&", "&amp;")
  .replaceAll("<", "&lt;")
  .replace(/^\d\. .*/gm, '<b style="color: white">$&</b>')
  .replace(/^ {2}\$ .*/gm, '<span style="color: #56d4dd">$&</span>')
  .replace(/^ {2}checked:/gm, '<span style="color: #56d364">$&</span>');
const style = "width: 112ch; padding: 18px; white-space: pre-wrap; font: 13px/1.3 monospace; background: #161b22";

const browser = await launchBrowser();
try {
  const page = await browser.newPage();
  await page.setContent(`<pre style="${style}; color: #c9d1d9">${html}</pre>`);
  await page.locator("pre").screenshot({ path: join(packageRoot, "docs/demo.png") });
} finally {
  await browser.close();
}
