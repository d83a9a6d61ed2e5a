import { StartupError } from "../startup-error.ts";
import type { TextFile } from "./files.ts";

export interface Line {
  /** The file and the line's number. */
  readonly where: string;
  readonly key: string;
  readonly value: string;
}

export type Environment = Readonly<Record<string, string | undefined>>;

/** Reads the `key = value` lines of `rabbitmq.conf`. Errors never quote a value, which may be a password. */
export function parseLines({ path, text }: TextFile, environment: Environment): Line[] {
  return text.split(/\r\n|[\r\n]/).flatMap((untrimmed, index) => {
    const where = `${path}:${index + 1}`;
    const fail = (problem: string): never => {
      throw new StartupError(`${where}: ${problem}`);
    };
    const line = untrimmed.trim();
    if (line === "" || line.startsWith("#")) return [];
    if (line.includes("\0")) fail("this is not UTF-8 text: save the file as UTF-8");
    const [, key = "", written = ""] =
      /^([^\s=:.]+(?:\.[^\s=]*)?)\s*=\s*(.*)$/s.exec(line) ??
      fail("write a setting as 'key = value', and start a comment with #");
    const value = unquote(written, fail).replaceAll(
      /\$\((\w+)\)/g,
      (_: string, name: string) => environment[name] ?? fail(`the variable ${name} is not set`),
    );
    return { where, key, value };
  });
}

function unquote(written: string, fail: (problem: string) => never): string {
  if (/^["'“”‘’]/.test(written)) {
    const quoted = /^(["'])(.*?)\1\s*(?:#.*)?$/s.exec(written);
    return quoted?.[2] ?? fail("a quoted value must start and end with the same straight quote");
  }
  const comment = written.indexOf("#");
  if (comment < 0) return written;
  // RabbitMQ would cut a password short here without a word.
  if (/\S/.test(written.charAt(comment - 1))) fail("put a value with # in quotes, or a space before a comment");
  return written.slice(0, comment).trimEnd();
}
