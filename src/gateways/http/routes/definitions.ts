import * as v from "valibot";
import type { Definition } from "../../../catalog/definitions.ts";
import { describeIgnored, ignoredArguments } from "../../../catalog/ignored-arguments.ts";
import type { SectionName } from "../../../management/definitions/document.ts";
import { exportDefinitions } from "../../../management/definitions/export.ts";
import {
  DefinitionsError,
  importDefinitions,
  type ImportOptions,
  type ImportResult,
} from "../../../management/definitions/import.ts";
import type { FieldTable } from "../../../protocols/amqp091/field-table.ts";
import type { ImportReportJson } from "../answers.ts";
import { LARGE_BODY_BYTES } from "../body.ts";
import { HttpError } from "../errors.ts";
import { checkPreconditions } from "../preconditions.ts";
import { type ApiCall, done, route } from "../route.ts";

/** A header has to stay short. The log has every notice. */
const NOTICES_IN_HEADER = 10;

export const DEFINITION_ROUTES = [
  route({
    method: "GET",
    paths: ["definitions", "definitions/:vhost", "all-configuration"],
    role: "administrator",
    summary: "Export definitions",
    event: "definitions.exported",
    handle: ({ broker, optionalPart }) => exportDefinitions(broker, optionalPart("vhost")),
  }),
  route({
    method: "POST",
    paths: ["definitions", "definitions/:vhost", "all-configuration"],
    role: "administrator",
    summary: "Import definitions. If any is wrong, nothing changes",
    body: v.looseObject({}),
    refusesEmptyBody: true,
    takesUpload: true,
    maxBodyBytes: LARGE_BODY_BYTES,
    parameters: {
      dry_run: "With `true`, nothing changes, and the answer is 200 with `changes` and `notices`",
      skip_unsupported: "With `true`, entries that are refused are left out, and listed in `skipped`. Implies `report`",
      policies: "With `true`, the report lists the `policies` that each of the file's queues will have",
      warnings: "With `true`, a dry run lists the harm that the import would do, in `warnings`",
      report: "With `true`, a real import has that answer too",
    },
    status: 204,
    async handle(call) {
      const dryRun = call.flag("dry_run");
      const skipsUnsupported = call.flag("skip_unsupported");
      const wantsReport = call.flag("report") || dryRun || skipsUnsupported;
      const definitions: Definition[] = [];
      const options: ImportOptions = {
        vhost: call.optionalPart("vhost"),
        dryRun,
        skipsUnsupported,
        listsPolicies: call.flag("policies"),
        review: dryRun ? ({ next }) => void definitions.push(next) : undefined,
      };
      const result = await runImport(call, call.body, options);
      if (dryRun && call.flag("warnings")) {
        const { warningsOf } = await import("../../../management/definitions/import-warnings.ts");
        const importer = { broker: call.broker, browser: call.browser, user: call.requester.user };
        const warnings = await warningsOf(importer, { json: call.body, vhost: options.vhost, definitions });
        return { ...result, warnings } satisfies ImportReportJson;
      }
      return wantsReport ? (result satisfies ImportReportJson) : done(204, noticeHeader(result));
    },
  }),
];

/** Stores one definition as an import would, with the same checks and notices. */
export async function putDefinition(call: ApiCall, section: SectionName, entry: object): Promise<Response> {
  const result = await runImport(
    call,
    { [section]: [entry] },
    {
      vhost: call.optionalPart("vhost"),
      review: ({ previous }) => checkPreconditions(call.request, previous),
    },
  );
  return done(result.changes[0]?.action === "create" ? 201 : 204, noticeHeader(result));
}

async function runImport({ broker, requester }: ApiCall, json: unknown, options: ImportOptions): Promise<ImportResult> {
  const result = await importDefinitions(broker, json, { ...options, actor: requester.actor }).catch(
    (error: unknown) => {
      throw error instanceof DefinitionsError
        ? new HttpError(400, "bad_request", error.message, { problems: error.problems })
        : error;
    },
  );
  const { logger } = broker.context;
  if (!options.dryRun)
    for (const notice of result.notices) logger.warn({ notice }, "part of the definitions has no effect");
  return result;
}

/** The answer to a declare, which names the arguments that have no effect. */
export function declared(isNew: boolean, table: FieldTable, known: readonly string[], notice?: string): Response {
  const notices = notice === undefined ? [] : [notice];
  for (const ignored of ignoredArguments(table, known))
    if (notices.push(describeIgnored(ignored)) === NOTICES_IN_HEADER) break;
  return done(isNew ? 201 : 204, noticeHeader({ notices }));
}

function noticeHeader({ notices }: Pick<ImportResult, "notices">): Record<string, string> {
  const shown = notices.slice(0, NOTICES_IN_HEADER).map((notice) => notice.slice(0, 300).replaceAll(/[^ -~]/g, "?"));
  return notices.length > 0 ? { "leveret-notices": JSON.stringify(shown) } : {};
}
