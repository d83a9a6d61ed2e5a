import * as v from "valibot";
import { parseAmqpUri } from "../../protocols/amqp091-client/uri.ts";
import { BrokerError } from "../../runtime/broker-error.ts";

const MAX_URIS = 100;

export interface EndSettings {
  /** With their credentials. */
  readonly uris: readonly string[];
  /** For a URI that names none. */
  readonly defaultVhost: string;
  /** The end is in this broker, whichever host its URIs name. */
  readonly isLocal: boolean;
  /** Unset for AMQP 0-9-1. */
  readonly protocol?: string;
}

// Each schema has a message of its own, because the library's would quote the input, which may hold a password.

export const nameField = v.pipe(v.string("must be text"), v.maxBytes(255, "must be at most 255 bytes"));
export const flagField = v.boolean("must be true or false");
export const oneOf = <const Options extends string[]>(...options: Options) =>
  v.picklist(options, `must be one of ${options.join(", ")}`);

export function countField(most = Number.MAX_SAFE_INTEGER) {
  const message = `must be a whole number from 0 to ${most}`;
  return v.pipe(v.number(message), v.integer(message), v.minValue(0, message), v.maxValue(most, message));
}

export const urisField = v.pipe(
  v.union([v.string(), v.array(v.string())], "must be a URI or a list of URIs"),
  v.transform((uris) => [uris].flat()),
  v.check((uris) => uris.length > 0 && uris.length <= MAX_URIS, `must have from 1 to ${MAX_URIS} URIs`),
  v.rawCheck(({ dataset, addIssue }) => {
    try {
      if (dataset.typed) dataset.value.forEach(parseAmqpUri);
    } catch (error) {
      addIssue({ message: `is wrong: ${(error as Error).message}` });
    }
  }),
);

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Throws `BrokerError` that names each wrong key. Some tools write `null` for a key that they leave out. */
export function parseFields<Entries extends v.ObjectEntries>(
  entries: Entries,
  value: unknown,
): v.InferOutput<v.ObjectSchema<Entries, string>> {
  if (!isRecord(value)) refuse("the value must be an object");
  const given = Object.fromEntries(Object.entries(value).filter(([, each]) => each !== null));
  const result = v.safeParse(v.object(entries, "is missing"), given, { abortPipeEarly: true });
  if (result.success) return result.output;
  return refuse(result.issues.map((issue) => `'${String(issue.path?.[0].key)}' ${issue.message}`).join("; "));
}

export function refuse(problem: string): never {
  throw new BrokerError("precondition-failed", problem);
}
