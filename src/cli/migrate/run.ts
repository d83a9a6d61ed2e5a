import { unescape } from "node:querystring";
import { createInterface } from "node:readline";
import { escapeControls } from "../../server/escaping.ts";
import { CommandFailure } from "../admin/failure.ts";
import { loginPassword } from "../admin/passwords.ts";
import { finalCounts } from "./counts.ts";
import { LIFT_POLICY } from "./delivery-limit.ts";
import type { MigrateFlags } from "./flags.ts";
import { Migration } from "./migration.ts";
import { describePlan } from "./plan-text.ts";
import { Planner } from "./planner.ts";
import { Progress } from "./progress.ts";
import { isCopiedStream } from "./queue-plan.ts";
import { Side } from "./side.ts";

const SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP"] as const;

export async function migrate(flags: MigrateFlags): Promise<void> {
  const [source, target] = [await openSource(flags), await openTarget(flags)];
  const planner = new Planner(source, target, flags);
  const progress = new Progress();
  try {
    checkSides(source, target);
    const plan = await planner.plan();
    const vhosts = plan.source.vhosts.map(({ name }) => name);
    const unknown = flags.vhost?.find((name) => !vhosts.includes(name));
    if (unknown !== undefined) throw new CommandFailure(`RabbitMQ has no vhost '${unknown}'`, "missing");
    for (const side of [source, target]) await side.checkAmqp(vhosts[0] ?? "/");
    const stream = plan.queues.find(isCopiedStream);
    if (stream) await source.checkStreamProtocol(stream.queue.vhost);

    const lines = [`From ${source.description}`, `To ${target.description}`, ...describePlan(plan, target.user), ""];
    process.stdout.write(lines.map((line) => `${escapeControls(line)}\n`).join(""));
    if (flags.dryRun) return;
    if (!flags.yes && !(await agrees())) throw new CommandFailure("nothing was changed: answer yes, or give --yes");

    // The question may have waited for hours, and policies may have changed meanwhile.
    const current = flags.yes ? plan : await planner.plan();
    await planner.copy(current);
    progress.say("The definitions are copied.");
    await move(new Migration({ source, target, planner, progress }, current), progress, flags);
  } finally {
    await Promise.all([source.close(), target.close()]);
    for (const vhost of await planner.lift.remove())
      progress.say(
        `Could not remove operator policy '${LIFT_POLICY}' from vhost '${vhost}' on RabbitMQ. The next run will.`,
      );
  }
}

async function move(migration: Migration, progress: Progress, { follow }: MigrateFlags): Promise<void> {
  const stop = (): void => {
    for (const signal of SIGNALS) process.off(signal, stop);
    migration.isStopping = true;
    progress.say("Stopping, once the messages on their way are confirmed.");
  };
  for (const signal of SIGNALS) process.on(signal, stop);
  progress.watch(() => migration.status);
  try {
    await (follow ? migration.follow() : migration.drain());
  } finally {
    for (const copy of migration.copies.values()) copy.close();
    progress.stop();
  }

  const { text, stuck } = await finalCounts(migration);
  process.stdout.write(text);
  const again = "run the command again to go on";
  if (migration.outage) throw new CommandFailure(`${migration.outage}: ${again}`, "unreachable");
  if (stuck > 0)
    throw new CommandFailure(
      `the messages of ${stuck} of the queues could not all be moved: see the remarks, and ${again}`,
    );
  if (migration.plan.postponed.length > 0)
    throw new CommandFailure(`the bridges that read an exchange are not copied while RabbitMQ has clients: ${again}`);
  if (migration.isStopping && !follow) throw new CommandFailure(`stopped before the end: ${again}`);
}

async function openSource({ from, fromAmqp, fromStream, fromUser, fromPasswordFile }: MigrateFlags): Promise<Side> {
  const url = URL.canParse(from) ? new URL(from) : undefined;
  // The URL of RabbitMQ's console is often kept with its login.
  const [user, given] = [url?.username, url?.password].map((part) => unescape(part ?? "")) as [string, string];
  const login = { user: user || fromUser, ...(fromPasswordFile && { passwordFile: fromPasswordFile }) };
  return Side.open({
    name: "RabbitMQ",
    url: url?.protocol.startsWith("http") ? url.origin + url.pathname.replace(/\/(?:api\/?)?$/, "") : from,
    amqpUri: fromAmqp,
    streamUri: fromStream,
    user: login.user,
    password:
      given || (await loginPassword(login, { variable: "LEVERET_FROM_PASSWORD", flag: "--from-password-file" })),
    flags: { url: "--from", amqp: "--from-amqp", user: "--from-user" },
  });
}

async function openTarget(flags: MigrateFlags): Promise<Side> {
  const { url, amqp: amqpUri, user } = flags;
  const names = { url: "--url", amqp: "--amqp", user: "--user" };
  return Side.open({ name: "Leveret", url, amqpUri, user, password: await loginPassword(flags), flags: names });
}

function checkSides(source: Side, target: Side): void {
  if (target.overview.product_name !== "Leveret")
    throw new CommandFailure(`--url must be Leveret's address, and is that of ${target.description}`);
  if (source.overview.product_name === "Leveret" && source.overview.cluster_name === target.overview.cluster_name) {
    const advice = "if they are two, give one another cluster_name";
    throw new CommandFailure(
      `--from and --url are both the Leveret named '${target.overview.cluster_name}': ${advice}`,
    );
  }
}

async function agrees(): Promise<boolean> {
  process.stderr.write("Moved messages leave RabbitMQ. Go on? [y/N] ");
  for await (const answer of createInterface({ input: process.stdin })) {
    process.stdin.destroy();
    return /^y(?:es)?$/i.test(answer.trim());
  }
  process.stderr.write("\n");
  return false;
}
