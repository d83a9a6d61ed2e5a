import { readFile } from "node:fs/promises";
import { expect, test } from "vitest";
import { drawChart } from "../../../bench/chart.ts";

test("the chart shows the figures of the performance page", async () => {
  const page = await readFile(new URL("../../../docs/performance.md", import.meta.url), "utf8");
  await expect(drawChart(page)).toMatchFileSnapshot("../../../docs/performance.svg");
});
