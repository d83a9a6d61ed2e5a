import type { QueueChangeJson } from "../../gateways/http/answers.ts";
import { stringifyExactly } from "../../protocols/amqp091/exact-json.ts";
import { path } from "./api.ts";
import { CommandFailure } from "./failure.ts";
import { type Action, parsePairs } from "./invocation.ts";
import { asLines } from "./printing.ts";

export const changeQueue: Action = async ({ api, vhost, flags }, name) => {
  const { type, arg, unset = [], forgetFormer, dryRun, yes } = flags;
  const edits = { ...parsePairs(arg) };
  for (const argument of unset) {
    if (Object.hasOwn(edits, argument)) throw new CommandFailure(`'${argument}' is both set and unset`);
    edits[argument] = null;
  }
  if (type === undefined && !forgetFormer && Object.keys(edits).length === 0) {
    throw new CommandFailure("say what to change, with --type, --arg, --unset or --forget-former");
  }
  const send = (query: string): Promise<QueueChangeJson> =>
    api.send("PATCH", path`queues/${vhost}/${name}` + query, { type, arguments: edits, forget_former: forgetFormer });

  const preview = dryRun || !yes ? await send("?dry_run=true") : undefined;
  if (!dryRun && preview?.warnings.length) {
    throw new CommandFailure([...preview.warnings, "nothing was changed: add --yes to go ahead"].join("\n"));
  }
  const answer = dryRun ? preview! : await send(yes ? "?confirm=true" : "");
  const lines = [
    `queue '${name}' ${dryRun ? "would be" : "is now"} ${answer.type}, with ${stringifyExactly(answer.arguments)}`,
    ...answer.warnings.map((warning) => `warning: ${warning}`),
    ...answer.notes.map((note) => `note: ${note}`),
    ...(answer.converting ? ["its copies are still being converted: follow that with `leveret queues show`"] : []),
  ];
  return { json: answer, text: asLines(lines) };
};
