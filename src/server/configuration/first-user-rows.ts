import { readTextFiles } from "./files.ts";
import { type Row, setting } from "./rows.ts";
import * as value from "./values.ts";

/** A container's secret. The line end that editors and `echo` add is not part of it. */
const lineInFile: value.Parser<string> = (text, place) => {
  const line = readTextFiles(value.path(text, place), "")
    .map((file) => file.text)
    .join("\n")
    .trim();
  return /^[^\0\r\n]+$/.test(line) ? line : value.refuse("name a file that holds one line of UTF-8 text");
};

/** With the variables of RabbitMQ's image. */
export const FIRST_USER_ROWS: readonly Row[] = (
  [
    ["defaultUser", "default_user"],
    ["defaultPassword", "default_pass"],
    ["defaultVhost", "default_vhost"],
  ] as const
).flatMap(([name, key]) => {
  const variable = `RABBITMQ_${key.toUpperCase()}`;
  return [
    setting(name, value.text, key, { variable }),
    setting(name, lineInFile, [], { variable: `${variable}_FILE` }),
  ];
});
