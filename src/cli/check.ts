import { Command } from "commander";
import type { CheckReport } from "../server/check.ts";
import { escapeControls } from "../server/escaping.ts";

export function checkCommand(): Command {
  return new Command("check")
    .description("verify a stopped node's data without changing it, and say what a start would lose")
    .argument("<folder>", "the data folder")
    .option("--json", "print the report as JSON")
    .action(async (folder: string, { json }: { json?: boolean }) => {
      const { checkDataFolder } = await import("../server/check.ts");
      const report = await checkDataFolder(folder);
      const findings = listFindings(report);
      console.log(json ? JSON.stringify(report, undefined, 2) : describe(report, findings));
      if (findings.length > 0) process.exitCode = 2;
    });
}

function describe({ folder, wasClean, catalog, queues }: CheckReport, findings: string[]): string {
  const messages = count(
    queues.reduce((sum, queue) => sum + queue.messages, 0),
    "message",
  );
  const contents = `${count(catalog.definitions, "definition")}, and ${messages} in ${count(queues.length, "queue")}`;
  return [
    `${folder} holds ${contents}. The node ${wasClean ? "stopped" : "did not stop"} cleanly.`,
    ...findings,
    findings.length === 0
      ? "No damage was found."
      : "Nothing was changed. A start keeps damaged bytes aside, and serves the rest.",
  ].join("\n");
}

function listFindings({ catalog, damage, queues }: CheckReport): string[] {
  const findings = damage.map(({ file, offset, length, problem, queues: hit, lostMessages }) => {
    const place = length > 0 ? `${file}, ${length} bytes at ${offset}` : file;
    const loss = lostMessages === undefined ? "the messages and acks recorded there" : count(lostMessages, "message");
    return `${place}: ${problem}. A repair loses ${loss}${hit.length > 0 ? ` of ${hit.map(name).join(", ")}` : ""}.`;
  });
  if (catalog.problem !== undefined) {
    const { file, problem, lostDefinitions: lost } = catalog;
    const loss = lost === undefined ? "an unknown number of definitions" : count(lost, "definition");
    findings.push(`${file}: ${problem}. A repair loses ${loss}, and no message.`);
  }
  for (const { address, messages, isDefined } of queues) {
    if (isDefined) continue;
    findings.push(
      `${name(address)} has ${count(messages, "message")} but no definition: declare it again to get them back.`,
    );
  }
  return findings;
}

function name(address: CheckReport["queues"][number]["address"]): string {
  return address ? `queue ${quote(address.queue)} in vhost ${quote(address.vhost)}` : "a queue whose name is lost";
}

function count(number: number, noun: string): string {
  return `${number} ${noun}${number === 1 ? "" : "s"}`;
}

function quote(text: string): string {
  return escapeControls(JSON.stringify(text));
}
