const SECTIONS = ["Least to batch", "Batched", "Streams", "Replication"];
const TICKS = [1, 2, 5, 10, 20, 50];
const LABEL_WIDTH = 440;
const PLOT_WIDTH = 380;
const ROW_HEIGHT = 22;

interface Bar {
  readonly label: string;
  readonly ratio: string;
}

/** Draws the ratios in the first table of some sections of `docs/performance.md`, so that the two cannot disagree. */
export function drawChart(page: string): string {
  const rows = page.split(/^## /m).flatMap((section): (string | Bar)[] => {
    const heading = section.slice(0, section.indexOf("\n"));
    return SECTIONS.includes(heading) ? [heading, ...barsOf(section)] : [];
  });
  const bottom = (rows.length + 2) * ROW_HEIGHT;
  const size = `width="${LABEL_WIDTH + PLOT_WIDTH + 20}" height="${bottom + ROW_HEIGHT}"`;
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" ${size} font-family="sans-serif" font-size="13" fill="#222">`,
    `<rect ${size} fill="#fff"/>`,
    text(10, 20, "Messages per second, as a multiple of RabbitMQ 4.2.5's (logarithmic)", 'font-size="15"'),
    ...TICKS.flatMap((tick) => [
      `<path d="M${placeOf(tick)} ${2 * ROW_HEIGHT}V${bottom}" stroke="#ddd"/>`,
      text(placeOf(tick), bottom + 15, `${tick}×`, 'text-anchor="middle"'),
    ]),
    ...rows.flatMap((row, index) => drawRow(row, (index + 2) * ROW_HEIGHT)),
    "</svg>\n",
  ].join("\n");
}

function barsOf(section: string): Bar[] {
  const [firstTable = ""] = /^\|.*?\n\n/ms.exec(section) ?? [];
  const rows = firstTable.matchAll(/^\| (.+?) +\| +[\d,]+\/s \| +[\d,]+\/s \| +([\d.]+)× \|/gm);
  return Array.from(rows, ([, label, ratio]) => ({ label: label!, ratio: ratio! }));
}

function drawRow(row: string | Bar, top: number): string[] {
  if (typeof row === "string") return [text(10, top + 15, row, 'font-weight="bold"')];
  const end = placeOf(Number(row.ratio));
  return [
    text(LABEL_WIDTH - 8, top + 15, row.label, 'text-anchor="end"'),
    `<path d="M${LABEL_WIDTH} ${top + 11}H${end}" stroke="#b4622d" stroke-width="15"/>`,
    text(Math.max(end, LABEL_WIDTH) + 5, top + 15, `${row.ratio}×`),
  ];
}

function placeOf(ratio: number): number {
  return LABEL_WIDTH + Math.round((PLOT_WIDTH * Math.log(ratio)) / Math.log(TICKS.at(-1)!));
}

function text(x: number, y: number, content: string, style = ""): string {
  return `<text x="${x}" y="${y}" ${style}>${content.replaceAll("&", "&amp;").replaceAll("<", "&lt;")}</text>`;
}
