// Draws docs/report.png: npx tsx test/report/picture.ts
import { join } from "node:path";
import { buildReport } from "../../cli/report/model.ts";
import { renderPage } from "../../cli/report/page.ts";
import { packageRoot } from "../../host/package-root.ts";
import { launchBrowser } from "./browser.ts";
import { simulatedEvents } from "./simulated.ts";

const width = 1000;
const report = buildReport(await simulatedEvents({ pods: 2, vms: 8, hours: 24 }));
const browser = await launchBrowser();
try {
  const page = await browser.newPage({ viewport: { width, height: 1400 } });
  await page.setContent(renderPage("A simulated day", report));
  const { y, height } = await page.locator("#timeline").boundingBox();
  const clip = { x: 0, y: 0, width, height: y + height + 12 };
  await page.screenshot({ path: join(packageRoot, "docs/report.png"), clip });
} finally {
  await browser.close();
}
